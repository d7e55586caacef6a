#include "checkpoint/towers/tower_source.h"

#include <numeric>

#include "checkpoint/model_file.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/towers/mmproj_names.h"

namespace gemlet {
namespace {

std::string mmproj_layers(const std::string& layers) { return layers.starts_with("vision") ? "v.blk." : "a.blk."; }

}  // namespace

TowerSource::TowerSource(const TowerListing& listing, std::string layers)
    : is_mmproj_(listing.is_mmproj),
      layers_(std::move(layers)),
      source_(listing.origin, listing.tensors, is_mmproj_ ? mmproj_layers(layers_) : layers_),
      unstated_(Metadata::parse(listing.origin, "{}")) {}

std::string TowerSource::listed_name(const std::string& name) const {
  std::string stem = is_mmproj_ ? mmproj_name(name) : name;
  for (const char* ending : {".linear.weight", ".weight"}) {
    if (has_weight(source_, stem + ending)) return stem + ending;
  }
  return stem;
}

bool TowerSource::has(const std::string& name) const { return has_weight(source_, listed_name(name)); }

int TowerSource::count_layers(const std::string& part, const Metadata& settings, std::string_view key) const {
  int count = 1;
  while (count < limits::kLayers.most && has(layer(count) + part)) ++count;
  return settings.integer(key, limits::kLayers, count);
}

int TowerSource::size(const std::string& name, size_t axis, Range range) const {
  const std::string listed = listed_name(name);
  const RawTensor& raw = source_.peek(codes_name(source_, listed));
  const int64_t found = axis < raw.shape.size() ? raw.shape[axis] : -1;
  if (found < range.least || found > range.most || found % range.step != 0) {
    refuse(raw.extent.file->path(),
           "tensor {} has shape {}, but its dimension {} must be a multiple of {} from {} to {}; download it again",
           listed, printable(describe_shape(raw.shape)), axis, range.step, range.least, range.most);
  }
  return static_cast<int>(found);
}

void TowerSource::add(const std::string& name, const Shape& shape, int row_axes) {
  const std::string listed = listed_name(name);
  StoredTensor tensor =
      shape.size() == 2 ? take_weight(source_, unstated_, listed, shape) : source_.take(listed, shape);
  if (shape.size() > 2) {
    const auto product = [](auto first, auto last) {
      return std::accumulate(first, last, int64_t{1}, std::multiplies());
    };
    tensor.count = 1;
    tensor.rows = static_cast<int>(product(shape.begin(), shape.begin() + row_axes));
    tensor.cols = static_cast<int>(product(shape.begin() + row_axes, shape.end()));
  }
  tensors_[name] = std::move(tensor);
}

void TowerSource::add_linear(const std::string& name, int rows, int cols, bool clipped) {
  add(name, {rows, cols});
  if (!clipped) return;
  for (const char* bound : {".input_min", ".input_max", ".output_min", ".output_max"}) add(name + bound, {1});
}

void TowerSource::add_with_bias(const std::string& name, const Shape& shape) {
  add(name, shape);
  add(name + ".bias", {shape.front()});
}

void TowerSource::add_projection(const std::string& embedder, const Config& model, int cols) {
  const std::string name = embedder + ".embedding_projection";
  if (const int rows = size(name, 0, limits::kHiddenSize); rows != model.hidden_size) {
    refuse(source_.peek(codes_name(source_, listed_name(name))).extent.file->path(),
           "its towers are for a model whose hidden size is {}, and this model's is {}; give --media those of the same "
           "size of Gemma 4",
           rows, model.hidden_size);
  }
  add(name, {model.hidden_size, cols});
}

TowerTensors TowerSource::finish() {
  source_.refuse_leftovers();
  return std::move(tensors_);
}

}  // namespace gemlet
