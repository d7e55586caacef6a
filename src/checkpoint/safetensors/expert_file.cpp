#include "checkpoint/safetensors/expert_file.h"

#include <algorithm>

#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors/safetensors.h"

namespace gemlet {
namespace {

constexpr uint64_t kHeaderBytes = 16384;  // JSON, padded with zeros.

// "mlx.core.bfloat16" and "bfloat16" are "BF16".
std::string safetensors_dtype(const std::string& dtype) {
  static const std::map<std::string, std::string> kNames = {
      {"bfloat16", "BF16"}, {"float16", "F16"}, {"float32", "F32"}, {"uint32", "U32"}};
  const auto found = kNames.find(dtype.substr(dtype.rfind('.') + 1));
  return found == kNames.end() ? "'" + dtype + "'" : found->second;
}

// One writer has "experts.down_proj", as Hugging Face does. The other has "switch_mlp.down_proj.weight".
std::string safetensors_name(const std::string& name) {
  constexpr std::string_view kMlxScope = "switch_mlp.";
  return name.starts_with(kMlxScope) ? "experts.switch_glu." + name.substr(kMlxScope.size()) : name;
}

}  // namespace

RawTensors read_expert_file(const std::filesystem::path& path, const std::string& prefix, int layer, int experts) {
  const auto file = open_model_file(path);
  const std::string padded = read_string(*file, 0, std::min(file->size(), kHeaderBytes));
  const std::string_view text = std::string_view(padded).substr(0, padded.find('\0'));
  if (text.size() == padded.size()) require_length(*file, kHeaderBytes, "its header");
  const Metadata header = Metadata::parse(path, text);
  header.integer("layer_idx", {layer, layer});
  header.integer("num_experts", {experts, experts});

  const Metadata layout = header.section("layout");
  const uint64_t start = layout.offset("data_start");
  const uint64_t block_bytes = layout.offset("expert_block_size");
  if (start < text.size()) layout.reject("data_start", "the data must come after the header");
  require_length(*file, start + block_bytes * experts, "its last expert");

  RawTensors tensors;
  const Metadata entries = layout.section("tensors");
  for (const std::string& name : entries.keys()) {
    const Metadata entry = entries.section(name);
    const uint64_t offset = entry.offset("inner_offset");
    RawTensor tensor{.type = safetensors_dtype(entry.text("dtype")),
                     .shape = entry.integers("shape_per_expert", limits::kFileOffset),
                     .extent = {file, start + offset, block_bytes},
                     .bytes = entry.offset("nbytes")};
    if (offset + tensor.bytes > block_bytes) {
      refuse_damaged(path, "its header puts tensor {} outside a block of {} bytes", printable(name), block_bytes);
    }
    check_dtype(name, tensor);
    tensor.shape.insert(tensor.shape.begin(), experts);
    tensors[fmt::format("{}layers.{}.{}", prefix, layer, safetensors_name(name))] = std::move(tensor);
  }
  check_extents(*file, tensors);
  return tensors;
}

}  // namespace gemlet
