// The GGUF container, version 3, with no knowledge of Gemma.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "checkpoint/metadata.h"
#include "checkpoint/raw_tensor.h"

namespace gemlet {

// The header of one file.
struct GgufFile {
  struct Array {
    uint32_t item_type = 0;
    uint64_t count = 0;
    uint64_t offset = 0;  // Of the first item.
  };

  std::shared_ptr<const File> file;
  Metadata metadata;  // Long values and lists of strings stay on disk; a remark stands here for each.
  std::map<std::string, Array> arrays;
  RawTensors tensors;

  // These read an array from disk. The view passed to `visit` lasts only for that call.
  void for_each_string(const std::string& key, const std::function<void(std::string_view)>& visit) const;
  std::vector<int32_t> read_int32s(const std::string& key) const;
};

// Reads the header of one file, whose tensors need not be there yet.
GgufFile read_gguf_header(const std::filesystem::path& path);

// Reads the header of the first part of the model that `path` is any part of. That part has all the metadata.
GgufFile read_first_gguf(const std::filesystem::path& path);

// The tensors of all parts.
RawTensors read_gguf_tensors(const GgufFile& first);

}  // namespace gemlet
