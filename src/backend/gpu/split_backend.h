#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backend/cpu/workers.h"
#include "backend/forwarding_backend.h"
#include "backend/gpu/host_copies.h"

namespace gemlet {

using LayerMatrices = std::vector<StoredTensor>;

// A GPU with the matrices of some layers left in the host's memory. Products of a few rows with those run on the CPU.
// For more rows, the layer is streamed to the GPU, which computes them.
//
// Everything else stays on the GPU, those layers' caches and attention included. So a long context costs the CPU
// nothing, and no keys have to cross the link or change their layout.
class SplitBackend final : public ForwardingBackend {
 public:
  // Both back ends must outlive it.
  SplitBackend(Backend& gpu, Backend& cpu, std::vector<LayerMatrices> cpu_layers);

  // While the GPU has memory to spare, it also holds the last so many of `cpu_layers`, and computes them. A change is
  // for between steps, once all the weights are loaded. If the GPU turns out to lack the room, no more are promoted.
  int promoted_layers() const { return static_cast<int>(promoted_.size()); }
  void set_promoted_layers(int count);

  // Leaves those to the CPU all the same, for steps whose bits must not depend on what memory is spare.
  void set_reproducible(bool is_reproducible) { is_reproducible_ = is_reproducible; }

  int cpu_layers() const { return static_cast<int>(stored_.size()) - (is_reproducible_ ? 0 : promoted_layers()); }

  const BackendTraits& traits() const override { return traits_; }
  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override;
  void discard_workspace() override;
  void project(const Input& in, std::span<const Projection> projections) override;
  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override;
  using ForwardingBackend::project_gated;

 private:
  struct HostMatrix;
  using LoadedLayer = std::vector<std::unique_ptr<Weight>>;

  static const HostMatrix* in_host_memory(const Weight& weight);
  std::unique_ptr<Weight> load_on_host(size_t layer, size_t index);
  bool runs_on_gpu(const HostMatrix& matrix, int rows) const;
  const Weight& on_gpu(const HostMatrix& matrix);
  Input fetch(const Input& in, const HostMatrix& matrix);
  void send(const Tensor& result, const Tensor& out);

  Backend& cpu_;
  BackendTraits traits_;
  std::vector<LayerMatrices> stored_;
  std::vector<LayerMatrices> copies_;  // Empty until the first of a layer's matrices is loaded.
  HostCopies host_;

  std::vector<LoadedLayer> promoted_;  // The last layer first.
  bool may_promote_ = true;
  bool is_reproducible_ = false;

  size_t streamed_layer_ = 0;
  LoadedLayer streamed_;
  cpu::Workspace input_;
  std::array<cpu::Workspace, 3> outputs_;
};

}  // namespace gemlet
