#include "model/towers/tower_weights.h"

#include "base/numbers.h"
#include "checkpoint/model_file.h"
#include "os/pages.h"

namespace gemlet {
namespace {

// "audio_tower.layers.3", or nothing for a tensor that is in no layer.
std::string_view layer_of(std::string_view name) {
  constexpr std::string_view kLayers = ".layers.";
  const size_t found = name.find(kLayers);
  return found == name.npos ? "" : name.substr(0, name.find('.', found + kLayers.size()));
}

}  // namespace

const Linear& TowerWeights::linear(const std::string& name) {
  if (!linears_.contains(name)) {
    std::unique_ptr<Weight> weight = backend_.load_matrix(stored(name));
    const Linear linear{weight.get(), read_bounds(name + ".input"), read_bounds(name + ".output")};
    linears_[name] = {std::move(weight), linear};
  }
  return linears_[name].linear;
}

Bounds TowerWeights::read_bounds(const std::string& stem) const {
  if (!has(stem + "_min")) return {};
  const StoredTensor& least = stored(stem + "_min");
  const Bounds bounds{least.read_values().front(), stored(stem + "_max").read_values().front()};
  if (!(bounds.least <= bounds.most)) {
    refuse_damaged(least.data.file->path(), "{0}_min is {1} but {0}_max is {2}", stem, bounds.least, bounds.most);
  }
  return bounds;
}

const float* TowerWeights::vector(const std::string& name, float factor) {
  return derived(name, [factor](std::vector<float> values) {
    for (float& value : values) value *= factor;
    return values;
  });
}

float* TowerWeights::keep(const std::string& name, std::span<const float> values) {
  std::unique_ptr<Buffer> buffer = backend_.allocate(values.size_bytes());
  backend_.write(buffer->data(), values.data(), values.size_bytes());
  return reinterpret_cast<float*>((vectors_[name] = std::move(buffer))->data());
}

void TowerWeights::release() {
  backend_.synchronize();
  for (auto& [name, loaded] : linears_) {
    loaded.weight.reset();
    backend_.forget(stored(name));
  }
  linears_.clear();
  vectors_.clear();
}

// A table of positions is read by row, and bounds stay on the host. Short rows are decoded to floats.
uint64_t TowerWeights::loaded_bytes(const std::string& name, const StoredTensor& tensor) const {
  if (name.ends_with("_embedding") || name.ends_with("_embedding_table") || tensor.rows * int64_t{tensor.cols} == 1) {
    return 0;
  }
  const bool is_decoded = tensor.rows == 1 || name.ends_with("depthwise_conv1d");
  const uint64_t floats = is_decoded ? round_up(sizeof(float) * tensor.rows * tensor.cols, page_size()) : 0;
  return std::max(floats, backend_.loaded_bytes(tensor));
}

uint64_t TowerWeights::whole_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [name, tensor] : tensors_) bytes += loaded_bytes(name, tensor);
  return bytes;
}

uint64_t TowerWeights::layer_bytes() const {
  std::map<std::string_view, uint64_t> layers;
  uint64_t most = 0;
  for (const auto& [name, tensor] : tensors_)
    most = std::max(most, layers[layer_of(name)] += loaded_bytes(name, tensor));
  return most;
}

}  // namespace gemlet
