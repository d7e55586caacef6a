// LoRA adapters, as PEFT, mlx-lm and llama.cpp's converter write them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "checkpoint/chat_template.h"
#include "os/stored_tensor.h"

namespace gemlet {

struct Checkpoint;

// What is added to one matrix [outputs, inputs]: scale * b · a.
struct LoraFactors {
  StoredTensor a;           // [rank, inputs]
  StoredTensor b;           // [outputs, rank]
  bool transposed = false;  // Both are stored the other way round.
  float scale = 1;

  int rank() const { return transposed ? a.cols : a.rows; }
  int inputs() const { return transposed ? a.rows : a.cols; }
  int outputs() const { return transposed ? b.cols : b.rows; }
};

struct Adapter {
  std::shared_ptr<const File> file;
  std::map<std::string, LoraFactors, std::less<>> matrices;  // By their names in Checkpoint::tensors.
  ChatTemplate chat_template = ChatTemplate::googles;
};

// `path` is an adapter's folder, a file in that, or a GGUF. Whatever it holds that would change the answers of `base`,
// and that gemlet cannot apply, is refused by name.
Adapter open_adapter(const std::filesystem::path& path, const Checkpoint& base);

// Whether this is a folder with an adapter and no model.
bool is_adapter_folder(const std::filesystem::path& path);

// The path or the repository of the model that such an adapter says it was trained on.
std::string read_base_name(const std::filesystem::path& folder);

}  // namespace gemlet
