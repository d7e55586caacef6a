// Writers of every container. A test edits a draft and then writes its files.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/temporary_folder.h"

namespace gemlet {

using nlohmann::json;
using Files = std::map<std::string, std::string>;  // Contents by name.

struct Array {
  std::string type;
  std::vector<int64_t> shape;
  std::string data;
};
using Arrays = std::map<std::string, Array>;

struct FolderDraft {
  json config;
  Arrays arrays;

  Files files() const;
  Files shards(int count) const;
  Files split_directory(int block_alignment) const;
};

struct GgufDraft {
  json keys;
  Arrays arrays;  // A type is "F32", "Q8_0" or ggml's number for it.

  std::string bytes() const;
  Files files() const { return {{"model.gguf", bytes()}}; }
  Files parts(int count) const;  // The first has no tensors.
};

const std::filesystem::path& write_files(const TemporaryFolder& folder, const Files& files);

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// With the first `from`, if there is one, changed to `to`.
inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const size_t found = text.find(from);
  return found == std::string::npos ? text : text.replace(found, from.size(), to);
}

}  // namespace gemlet
