#include "engine/memory/host_share.h"

#include <fmt/format.h>

#include "backend/gpu/host_copies.h"

namespace gemlet {
namespace {

// The small matrices of per-layer inputs would cost more in crossings than they save in memory.
LayerMatrices movable_matrices(const Checkpoint& checkpoint, int layer) {
  using Modules = std::vector<std::string_view>;
  LayerMatrices matrices;
  for (const auto module : checkpoint.config.experts > 0 ? Modules{"experts"} : Modules{"self_attn", "mlp"}) {
    const std::string prefix = fmt::format("layers.{}.{}.", layer, module);
    for (const auto& [name, tensor] : checkpoint.tensors) {
      if (name.starts_with(prefix) && tensor.rows > 1) matrices.push_back(tensor);
    }
  }
  return matrices;
}

}  // namespace

HostShare::HostShare(const Checkpoint& checkpoint, const Backend& gpu, uint64_t room) {
  const int count = checkpoint.config.layer_count();
  const bool is_dense = checkpoint.config.experts == 0;
  for (int i = 0; i < count; ++i) {
    Layer layer{movable_matrices(checkpoint, is_dense ? count - 1 - i : i)};
    const uint64_t bytes = HostCopies::bytes(layer.matrices);
    if (bytes > room) break;
    room -= bytes;
    if (is_dense) {
      for (const StoredTensor& matrix : layer.matrices) layer.loaded_bytes += gpu.loaded_bytes(matrix);
      layer.streamed_bytes = gpu.streamed_bytes(layer.matrices);
    }
    layers_.push_back(std::move(layer));
  }
}

uint64_t HostShare::host_bytes(int count) const {
  uint64_t total = 0;
  for (const Layer& layer : first(count)) total += HostCopies::bytes(layer.matrices);
  return total;
}

uint64_t HostShare::freed_gpu_bytes(int count) const {
  uint64_t total = 0;
  for (const Layer& layer : first(count)) total += layer.loaded_bytes;
  return total;
}

uint64_t HostShare::streamed_gpu_bytes(int count) const {
  uint64_t most = 0;
  for (const Layer& layer : first(count)) most = std::max(most, layer.streamed_bytes);
  return most;
}

std::vector<LayerMatrices> HostShare::matrices(int count) const {
  std::vector<LayerMatrices> all;
  for (const Layer& layer : first(count)) all.push_back(layer.matrices);
  return all;
}

}  // namespace gemlet
