#include "lab/convert/contents.h"

#include <algorithm>
#include <numeric>

#include "base/numbers.h"
#include "checkpoint/listed_tensors.h"
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors/safetensors.h"
#include "lab/convert/affine.h"

namespace gemlet {
namespace {

// As in mlx-community's checkpoints: a small error in a router's scores changes which experts run.
constexpr int kRouterBits = 8;
constexpr int kUsualGroup = 64;

bool fits_mlx(const WeightFormat& format) { return format.is_float() || format.encoding == Encoding::affine; }

WeightFormat choose_format(const TextModule& module, int bits, std::optional<int> group) {
  const WeightFormat& stored = module.source.format;
  if (!module.is_matrix()) return stored;
  // It is small, and no later layer averages its error.
  if (module.name == "embedding_projection" && fits_mlx(stored)) return stored;
  if (module.name.ends_with("router.proj")) bits = kRouterBits;
  if (stored.encoding == Encoding::affine && stored.bits == bits && stored.group == group.value_or(stored.group)) {
    return stored;
  }
  if (!group) group = bits >= 4 && is_trained_for_grid(module) ? kTrainedGroup : kUsualGroup;
  return {Encoding::affine, bits, std::gcd(*group, module.source.cols)};  // A row is whole groups of 32.
}

// The audio tower's first convolution has one input channel, which Hugging Face puts before the taps and MLX after.
bool has_channels_first(const RawTensors& listed) {
  return std::ranges::any_of(listed, [](const auto& entry) {
    const Shape& shape = entry.second.shape;
    return entry.first.ends_with("layer0.conv.weight") && shape.size() == 4 && shape[1] == 1;
  });
}

Extra plan_extra(const std::string& listed_name, const RawTensor& source, const std::string& text_prefix,
                 bool channels_first) {
  const std::string name(without_model_prefix(listed_name));
  Extra extra{{name.starts_with("layers.") ? text_prefix + name : name, source.type, source.shape, source.bytes},
              source};
  const bool is_convolution = name.ends_with("conv.weight") || name.ends_with("conv1d.weight");
  extra.moves_channels =
      is_convolution && channels_first && source.shape.size() > 2 && source.encoding && source.bytes > 0;
  Shape& shape = extra.array.shape;
  if (extra.moves_channels) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return extra;
}

// Some tools save a tied head as a second tensor.
bool is_copy_of(const StoredTensor& copy, const StoredTensor& original) {
  if (copy.format != original.format) return false;
  const auto ours = copy.planes();
  const auto theirs = original.planes();
  for (size_t plane = 0; plane < ours.size(); ++plane) {
    const uint64_t bytes = ours[plane].row_bytes * copy.rows;
    for (uint64_t start = 0; start < bytes; start += kMiB) {
      const auto read = [&](const Extent& extent) {
        return read_string(*extent.file, extent.offset + start, std::min<uint64_t>(kMiB, bytes - start));
      };
      if (read(ours[plane].extent) != read(theirs[plane].extent)) return false;
    }
  }
  return true;
}

}  // namespace

std::string TextModule::mlx_path(const std::string& text_prefix) const {
  if (name == "lm_head") return text_prefix.empty() ? name : "language_model." + name;
  return text_prefix + (is_expert_stack() ? std::string(name).insert(name.rfind('.'), ".switch_glu") : name);
}

std::vector<ArraySpec> TextModule::arrays(const std::string& path) const {
  const auto array = [&](const char* suffix, const std::string& type, int64_t width, uint64_t row_bytes) {
    Shape shape{width};
    if (is_matrix()) shape.insert(shape.begin(), source.rows);
    if (is_expert_stack()) shape.insert(shape.begin(), source.count);
    return ArraySpec{path + suffix, type, shape, row_bytes * source.rows * source.count};
  };
  const int64_t cols = source.cols;
  if (format.encoding != Encoding::affine) {
    const bool is_bare = name.ends_with("scale") || name.ends_with("scalar");
    return {array(is_bare ? "" : ".weight", format.name(), cols, format.row_bytes(cols))};
  }
  const std::string scale_type = WeightFormat{format.scale_type}.name();
  return {array(".weight", "U32", cols * format.bits / 32, format.row_bytes(cols)),
          array(".scales", scale_type, cols / format.group, format.scale_row_bytes(cols)),
          array(".biases", scale_type, cols / format.group, format.scale_row_bytes(cols))};
}

uint64_t Contents::bytes() const {
  uint64_t total = 0;
  for (const TextModule& module : modules) total += module.bytes();
  for (const Extra& extra : extras) total += extra.array.bytes;
  return total;
}

bool Contents::has_own_head() const { return std::ranges::count(modules, "lm_head", &TextModule::name) > 0; }

bool is_trained_for_grid(const TextModule& module) {
  if (!module.is_matrix() || !module.source.format.is_float()) return false;
  bool has_values = false;  // Zeros lie on every grid.
  for (int quarter = 1; quarter < 4; ++quarter) {
    const std::vector<float> row =
        module.source.expert(0).slice_rows(module.source.rows * quarter / 4, 1).read_values();
    if (!lies_on_trained_grid(row)) return false;
    has_values |= std::ranges::any_of(row, [](float value) { return value != 0; });
  }
  return has_values;
}

Contents plan_contents(const Checkpoint& checkpoint, const Conversion& conversion) {
  Contents contents{.text_prefix = checkpoint.config.embeds() ? "language_model." : "language_model.model."};
  for (const auto& [name, stored] : checkpoint.tensors) {
    if (name == "lm_head" && is_copy_of(stored, checkpoint.tensor("embed_tokens"))) continue;
    TextModule& module = contents.modules.emplace_back(TextModule{name, stored, stored.format});
    if (conversion.bits) module.format = choose_format(module, *conversion.bits, conversion.group);
    if (fits_mlx(module.format)) continue;
    refuse(checkpoint.path,
           "a split directory cannot hold {} weights, which stream as they are; to split it all the same, give --bits",
           module.format.name());
  }
  std::map<std::string, Extra> extras;  // A name may come twice, with and without its prefix.
  const RawTensors all = list_tensors(checkpoint);
  const bool channels_first = has_channels_first(all);
  // Another quantiser's scales and hints, and its codes of unused matrices, would make MLX refuse the result.
  const bool keeps_unused = checkpoint.container != "compressed-tensors" && checkpoint.container != "ModelOpt";
  for (const auto& [name, listed] : all) {
    if (!(keeps_unused || is_tower_tensor(name)) || find_user(checkpoint, listed)) continue;
    const Extra extra = plan_extra(name, listed, contents.text_prefix, channels_first);
    extras.emplace(extra.array.name, extra);
  }
  for (const auto& [name, extra] : extras) contents.extras.push_back(extra);
  return contents;
}

}  // namespace gemlet
