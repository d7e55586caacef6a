#include "convert/contents.h"

#include <algorithm>

#include "checkpoint/listed_tensors.h"
#include "convert/affine.h"

namespace gemlet {
namespace {

// As in mlx-community's checkpoints: a small error in a router's scores changes which experts run.
constexpr int kRouterBits = 8;

WeightFormat choose_format(const TextModule& module, int bits) {
  const WeightFormat& stored = module.source.format;
  if (!module.is_matrix() || module.source.cols % kAffineGroup != 0) return stored;
  if (module.name == "embedding_projection") return stored;  // It is small, and no later layer averages its error.
  if (module.name.ends_with("router.proj")) bits = kRouterBits;
  const bool is_already = stored.encoding == Encoding::affine && stored.bits == bits && stored.group == kAffineGroup;
  return is_already ? stored : WeightFormat{Encoding::affine, bits, kAffineGroup};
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

}  // namespace

std::string TextModule::mlx_path() const {
  return is_expert_stack() ? std::string(name).insert(name.rfind('.'), ".switch_glu") : name;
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

Contents plan_contents(const Checkpoint& checkpoint, std::optional<int> bits) {
  Contents contents{.text_prefix = checkpoint.config.embeds() ? "language_model." : "language_model.model."};
  for (const auto& [name, stored] : checkpoint.tensors) {
    TextModule& module = contents.modules.emplace_back(TextModule{name, stored, stored.format});
    if (bits) module.format = choose_format(module, *bits);
  }
  std::map<std::string, Extra> extras;  // A name may come twice, with and without its prefix.
  const RawTensors all = list_tensors(checkpoint);
  const bool channels_first = has_channels_first(all);
  for (const auto& [name, listed] : all) {
    const bool is_head = without_model_prefix(name).starts_with("lm_head.");  // A copy of the embeddings.
    if (is_head || find_user(checkpoint, listed)) continue;
    const Extra extra = plan_extra(name, listed, contents.text_prefix, channels_first);
    extras.emplace(extra.array.name, extra);
  }
  for (const auto& [name, extra] : extras) contents.extras.push_back(extra);
  return contents;
}

}  // namespace gemlet
