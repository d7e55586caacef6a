#include "checkpoint/drafts.h"

#include <fmt/format.h>

#include "base/numbers.h"

namespace gemlet {
namespace {

std::string gguf_text(const std::string& text) { return raw(uint64_t{text.size()}) + text; }

uint32_t gguf_type(const json& value) {
  return value.is_array() ? 9 : value.is_string() ? 8 : value.is_boolean() ? 7 : value.is_number_float() ? 6 : 5;
}

std::string gguf_value(const json& value) {
  if (value.is_string()) return gguf_text(value);
  if (value.is_boolean()) return raw(value.get<bool>());
  if (value.is_number()) return value.is_number_float() ? raw(value.get<float>()) : raw(value.get<int32_t>());
  std::string bytes = raw(gguf_type(value.empty() ? json("") : value[0])) + raw(uint64_t{value.size()});
  for (const json& item : value) bytes += gguf_value(item);
  return bytes;
}

std::vector<Arrays> deal(const Arrays& arrays, int hands) {
  std::vector<Arrays> dealt(hands);
  for (int i = 0; const auto& entry : arrays) dealt[i++ % hands].insert(entry);
  return dealt;
}

std::string expert_file(const Arrays& stacks, int layer, int experts, int block_alignment) {
  json tensors;
  size_t used = 0;
  for (const auto& [name, array] : stacks) {
    const bool mlx = name.starts_with("switch_mlp");
    const char* dtype = array.type == "U32" ? "uint32" : mlx ? "bfloat16" : "mlx.core.bfloat16";
    tensors[name] = {{"inner_offset", used},
                     {"nbytes", array.data.size() / experts},
                     {"shape_per_expert", {array.shape[1], array.shape[2]}},
                     {"dtype", dtype}};
    used += array.data.size() / experts;
  }
  const size_t block = round_up(used, block_alignment);
  const json layout = {{"data_start", 16384}, {"expert_block_size", block}, {"tensors", tensors}};
  std::string bytes = json{{"layer_idx", layer}, {"num_experts", experts}, {"layout", layout}}.dump();
  bytes.resize(16384);
  for (int expert = 0; expert < experts; ++expert) {
    for (const auto& [name, array] : stacks) {
      bytes += array.data.substr(array.data.size() / experts * expert, array.data.size() / experts);
    }
    bytes.append(block - used, '\0');
  }
  return bytes;
}

std::string safetensors_bytes(const Arrays& arrays) {
  json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, array] : arrays) {
    header[name] = {{"dtype", array.type},
                    {"shape", array.shape},
                    {"data_offsets", {data.size(), data.size() + array.data.size()}}};
    data += array.data;
  }
  return gguf_text(header.dump()) + data;
}

}  // namespace

Files FolderDraft::files() const {
  return {{"config.json", config.dump(1)}, {"model.safetensors", safetensors_bytes(arrays)}};
}

Files FolderDraft::shards(int count) const {
  Files files = {{"config.json", config.dump(1)}};
  json index;
  for (int number = 1; const Arrays& shard : deal(arrays, count)) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", number++, count);
    files[file] = safetensors_bytes(shard);
    for (const auto& [name, array] : shard) index["weight_map"][name] = file;
  }
  files["model.safetensors.index.json"] = index.dump();
  return files;
}

Files FolderDraft::split_directory(int block_alignment) const {
  json flat = config["text_config"];
  flat["quantization"] = config.value("quantization", json());
  flat["streaming"] = {{"pinned_file", "pinned.safetensors"}, {"expert_dir", "bin"}};
  Arrays pinned;
  std::map<int, Arrays> layers;
  for (const auto& [name, array] : arrays) {
    const size_t found = name.find("experts.");
    if (found == std::string::npos) {
      pinned[replaced(name, "model.language_model.", "")] = array;
    } else {
      layers[name[found - 2] - '0'][replaced(name.substr(found), "experts.switch_glu", "switch_mlp")] = array;
    }
  }
  Files files = {{"config.json", flat.dump(1)}, {"pinned.safetensors", safetensors_bytes(pinned)}};
  for (const auto& [layer, stacks] : layers) {
    files[fmt::format("bin/layer_{:02}.bin", layer)] = expert_file(stacks, layer, flat["num_experts"], block_alignment);
  }
  return files;
}

// The data is in reverse order of names, and the last tensor is not padded.
std::string GgufDraft::bytes() const {
  const size_t alignment = keys.value("general.alignment", 32);
  std::string header = "GGUF" + raw(uint32_t{3}) + raw(uint64_t{arrays.size()}) + raw(uint64_t{keys.size()});
  for (const auto& item : keys.items()) {
    header += gguf_text(item.key()) + raw(gguf_type(item.value())) + gguf_value(item.value());
  }
  std::string data;
  for (auto entry = arrays.rbegin(); entry != arrays.rend(); ++entry) {
    const auto& [name, array] = *entry;
    header += gguf_text(name) + raw(static_cast<uint32_t>(array.shape.size()));
    for (auto size = array.shape.rbegin(); size != array.shape.rend(); ++size) header += raw(*size);
    const std::string& type = array.type;
    data.resize(round_up(data.size(), alignment));
    header += raw(type == "F32" ? 0 : type == "Q8_0" ? 8 : std::stoi(type)) + raw(data.size());
    data += array.data;
  }
  if (!data.empty()) header.resize(round_up(header.size(), alignment));
  return header + data;
}

Files GgufDraft::parts(int count) const {
  const std::vector<Arrays> dealt = deal(arrays, count - 1);
  Files files;
  for (int index = 0; index < count; ++index) {
    GgufDraft part = index == 0 ? GgufDraft{keys} : GgufDraft{json::object(), dealt[index - 1]};
    part.keys.update({{"split.no", index}, {"split.count", count}});
    files[fmt::format("model-{:05}-of-{:05}.gguf", index + 1, count)] = part.bytes();
  }
  return files;
}

const std::filesystem::path& write_files(const TemporaryFolder& folder, const Files& files) {
  for (const auto& [name, contents] : files) folder.write(name, contents);
  return folder.path();
}

}  // namespace gemlet
