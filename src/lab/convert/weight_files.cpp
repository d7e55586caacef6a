#include "lab/convert/weight_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kExpertHeaderBytes = 16384;

// What each expert's block holds.
class ExpertBlock {
 public:
  // Takes the next bytes of the block for one expert of `stack`, and returns their offset.
  uint64_t add(const ArraySpec& stack, std::string_view type_prefix) {
    static const std::map<std::string, std::string> kTypes = {
        {"U32", "uint32"}, {"BF16", "bfloat16"}, {"F16", "float16"}, {"F32", "float32"}};
    const uint64_t offset = bytes_;
    bytes_ += stack.bytes / stack.shape[0];
    entries_.push_back(fmt::format(
        R"("{}": {{"inner_offset": {}, "nbytes": {}, "shape_per_expert": [{}, {}], "dtype": "{}{}"}})", stack.name,
        offset, bytes_ - offset, stack.shape[1], stack.shape[2], type_prefix, kTypes.at(stack.type)));
    return offset;
  }

  void pad_to(uint64_t multiple) { bytes_ = round_up(bytes_, multiple); }
  uint64_t bytes() const { return bytes_; }

  std::string layout() const {
    return fmt::format(R"({{"expert_block_size": {}, "data_start": {}, "tensors": {{{}}}}})", bytes_,
                       kExpertHeaderBytes, fmt::join(entries_, ", "));
  }

 private:
  std::vector<std::string> entries_;
  uint64_t bytes_ = 0;
};

using StackOffsets = std::array<std::vector<uint64_t>, 3>;  // Of each array of each stack, within a block.

// As the expert sniper (see docs/convert.md) splits an MLX checkpoint: arrays in the order of their names, no padding.
StackOffsets lay_out_unfused(std::span<const TextModule, 3> stacks, ExpertBlock& block) {
  StackOffsets offsets;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const std::string& name = stacks[i].name;
    const std::vector<ArraySpec> arrays = stacks[i].arrays("switch_mlp" + name.substr(name.rfind('.')));
    offsets[i].resize(arrays.size());
    for (size_t j = arrays.size(); j-- > 0;) offsets[i][j] = block.add(arrays[j], "");
  }
  return offsets;
}

// As it splits an unquantised one: Hugging Face's two tensors, in blocks of whole pages.
StackOffsets lay_out_fused(std::span<const TextModule, 3> stacks, ExpertBlock& block) {
  ArraySpec down = stacks[0].arrays("").front();
  ArraySpec gate_up = stacks[1].arrays("").front();
  down.name = "experts.down_proj";
  gate_up.name = "experts.gate_up_proj";
  gate_up.shape[1] *= 2;
  gate_up.bytes *= 2;
  const uint64_t gate_offset = block.add(gate_up, "mlx.core.");
  const uint64_t down_offset = block.add(down, "mlx.core.");
  block.pad_to(kExpertHeaderBytes);
  return {{{down_offset}, {gate_offset}, {(gate_offset + down_offset) / 2}}};
}

}  // namespace

void write_safetensors(const fs::path& path, const Contents& contents, const std::string& prefix,
                       Transcoder& transcoder) {
  std::vector<ArraySpec> arrays;
  for (const TextModule& module : contents.modules) {
    for (const ArraySpec& array : module.arrays(module.mlx_path(prefix))) arrays.push_back(array);
  }
  for (const Extra& extra : contents.extras) arrays.push_back(extra.array);
  // The format allows no gaps, so arrays of odd sizes go last, where they cannot put a matrix off its cache lines.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const ArraySpec& array) { return std::countr_zero(array.bytes | 64); });

  OutputFile file(path);
  file.append(safetensors_header(arrays, "mlx"));
  std::map<std::string, uint64_t> offsets;
  uint64_t end = file.size();
  for (const ArraySpec& array : arrays) offsets[array.name] = std::exchange(end, end + array.bytes);
  file.resize(end);

  for (const TextModule& module : contents.modules) {
    std::vector<ArrayPlace> places;
    for (const ArraySpec& array : module.arrays(module.mlx_path(prefix))) {
      places.push_back({offsets.at(array.name), array.bytes / module.source.count});
    }
    transcoder.write(module, file, places);
  }
  for (const Extra& extra : contents.extras) transcoder.write(extra, file, offsets.at(extra.array.name));
  file.flush();
}

void write_expert_file(const fs::path& path, int layer, std::span<const TextModule, 3> stacks, Transcoder& transcoder) {
  const bool fused = stacks[0].format.is_float() && stacks[1].format.is_float() && stacks[1].format == stacks[2].format;
  const int experts = stacks[0].source.count;
  ExpertBlock block;
  const StackOffsets offsets = fused ? lay_out_fused(stacks, block) : lay_out_unfused(stacks, block);

  OutputFile file(path);
  file.append(fmt::format(R"({{{}"layer_idx": {}, "num_experts": {}, "layout": {}}})",
                          fused ? "" : R"("format": "expert_sniper_v1", "model": "gemma4-26b-a4b", )", layer, experts,
                          block.layout()));
  file.resize(kExpertHeaderBytes + block.bytes() * experts);
  for (size_t i = 0; i < stacks.size(); ++i) {
    std::vector<ArrayPlace> places;
    for (const uint64_t offset : offsets[i]) places.push_back({kExpertHeaderBytes + offset, block.bytes()});
    transcoder.write(stacks[i], file, places);
  }
  file.flush();
}

// Version 1.0: a magic string, the header's length in two bytes, and a Python dict that ends on a multiple of 64.
void write_npy(const fs::path& path, const TextModule& module, Transcoder& transcoder) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kLead = kMagic.size() + sizeof(uint16_t);
  std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}",
                                   fmt::join(module.arrays("").front().shape, ", "));
  header.resize(round_up(kLead + header.size() + 1, 64) - kLead, ' ');
  header.back() = '\n';

  OutputFile file(path);
  file.append(kMagic);
  file.append(bytes_of(std::array{static_cast<uint16_t>(header.size())}));
  file.append(header);
  const std::array places{ArrayPlace{file.size()}};
  file.resize(file.size() + module.bytes());
  transcoder.write(module, file, places);
  file.flush();
}

}  // namespace gemlet
