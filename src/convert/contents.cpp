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
  if (module.name.ends_with("router.proj")) bits = kRouterBits;
  const bool is_already = stored.encoding == Encoding::affine && stored.bits == bits && stored.group == kAffineGroup;
  return is_already ? stored : WeightFormat{Encoding::affine, bits, kAffineGroup};
}

Extra plan_extra(const std::string& listed_name, const RawTensor& source) {
  const std::string name(without_model_prefix(listed_name));
  Extra extra{{name.starts_with("layers.") ? kMlxTextPrefix + name : name, source.type, source.shape, source.bytes},
              source};
  const bool is_convolution = name.ends_with("conv.weight") || name.ends_with("conv1d.weight");
  extra.moves_channels = is_convolution && listed_name.starts_with("model.") && source.shape.size() > 2 &&
                         source.encoding && source.bytes > 0;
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
  Contents contents;
  for (const auto& [name, stored] : checkpoint.tensors) {
    TextModule& module = contents.modules.emplace_back(TextModule{name, stored, stored.format});
    if (bits) module.format = choose_format(module, *bits);
  }
  std::map<std::string, Extra> extras;  // A name may come twice, with and without its prefix.
  for (const auto& [name, listed] : list_tensors(checkpoint)) {
    const bool is_head = without_model_prefix(name).starts_with("lm_head.");  // A copy of the embeddings.
    if (is_head || find_user(checkpoint, listed)) continue;
    const Extra extra = plan_extra(name, listed);
    extras.emplace(extra.array.name, extra);
  }
  for (const auto& [name, extra] : extras) contents.extras.push_back(extra);
  return contents;
}

}  // namespace gemlet
