#include "backend/gpu/split_backend.h"

#include <algorithm>
#include <cassert>

#include "backend/cpu/workers.h"
#include "backend/forwarding_backend.h"
#include "backend/gpu/host_copies.h"

namespace gemlet {
namespace {

struct HostMatrix : Weight {
  size_t layer = 0;
  size_t index = 0;  // Among the layer's matrices.
  std::unique_ptr<Weight> on_cpu;

  // The weight of the norm that its input last came with: where the GPU has it, and the host's copy.
  mutable const float* norm_address = nullptr;
  mutable std::vector<float> norm_values;
};

const HostMatrix* in_host_memory(const Weight& weight) { return dynamic_cast<const HostMatrix*>(&weight); }

size_t bytes_of(const Tensor& x) {
  assert(x.stride == x.cols);
  return sizeof(float) * x.rows * x.cols;
}

Tensor shaped_like(const Tensor& x, cpu::Workspace& memory) {
  return {memory.reserve<float>(static_cast<size_t>(kMostCpuRows) * x.cols), x.rows, x.cols, x.cols};
}

class SplitBackend final : public ForwardingBackend {
 public:
  SplitBackend(Backend& gpu, Backend& cpu, std::vector<LayerMatrices> layers)
      : ForwardingBackend(gpu),
        cpu_(cpu),
        traits_(gpu.traits()),
        stored_(std::move(layers)),
        copies_(stored_.size()),
        host_(gpu, cpu.traits().threads) {
    traits_.kernels += " with " + cpu.traits().kernels;
  }

  const BackendTraits& traits() const override { return traits_; }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override {
    for (size_t layer = 0; layer < stored_.size(); ++layer) {
      const auto found = std::ranges::find_if(stored_[layer], [&](const StoredTensor& listed) {
        return listed.data.file == stored.data.file && listed.data.offset == stored.data.offset;
      });
      if (found != stored_[layer].end()) return load_on_host(layer, found - stored_[layer].begin());
    }
    return inner_.load_matrix(stored);
  }

  void discard_workspace() override {
    streamed_.clear();
    inner_.discard_workspace();
  }

  void project(const Input& in, std::span<const Projection> projections) override {
    const HostMatrix* first = in_host_memory(*projections.front().weight);
    if (!first) return inner_.project(in, projections);

    const bool is_long = in.x.rows > kMostCpuRows;
    std::array<Projection, 3> placed;
    for (size_t i = 0; const auto& [weight, out] : projections) {
      const HostMatrix& matrix = *in_host_memory(*weight);
      placed[i] =
          is_long ? Projection{&on_gpu(matrix), out} : Projection{matrix.on_cpu.get(), shaped_like(out, outputs_[i])};
      ++i;
    }
    const std::span used(placed.data(), projections.size());
    if (is_long) return inner_.project(in, used);
    cpu_.project(fetch(in, *first), used);
    for (size_t i = 0; i < used.size(); ++i) send(used[i].out, projections[i].out);
  }

  using ForwardingBackend::project_gated;
  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override {
    const HostMatrix* host_gate = in_host_memory(gate);
    if (!host_gate) return inner_.project_gated(in, gate, up, out);

    const HostMatrix& host_up = *in_host_memory(up);
    if (in.x.rows > kMostCpuRows) return inner_.project_gated(in, on_gpu(*host_gate), on_gpu(host_up), out);
    const Tensor result = shaped_like(out, outputs_[0]);
    cpu_.project_gated(fetch(in, *host_gate), *host_gate->on_cpu, *host_up.on_cpu, result);
    send(result, out);
  }

 private:
  std::unique_ptr<Weight> load_on_host(size_t layer, size_t index) {
    if (copies_[layer].empty()) copies_[layer] = host_.copy(stored_[layer]);
    auto matrix = std::make_unique<HostMatrix>();
    matrix->layer = layer;
    matrix->index = index;
    matrix->on_cpu = cpu_.load_matrix(copies_[layer][index]);
    matrix->rows = matrix->on_cpu->rows;
    matrix->cols = matrix->on_cpu->cols;
    return matrix;
  }

  // The host lists a step well ahead of the GPU, so a layer asked for now crosses while the one before it runs.
  const Weight& on_gpu(const HostMatrix& matrix) {
    if (streamed_.empty() || streamed_layer_ != matrix.layer) {
      streamed_.clear();
      streamed_ = inner_.stream_matrices(copies_[matrix.layer]);
      streamed_layer_ = matrix.layer;
    }
    return *streamed_[matrix.index];
  }

  Input fetch(const Input& in, const HostMatrix& matrix) {
    Input fetched{shaped_like(in.x, input_), in.norm};
    inner_.read(fetched.x.data, in.x.data, bytes_of(in.x));
    if (!in.norm || !in.norm->weight) return fetched;
    if (matrix.norm_address != in.norm->weight) {
      matrix.norm_values.resize(in.x.cols);
      inner_.read(matrix.norm_values.data(), in.norm->weight, sizeof(float) * in.x.cols);
      matrix.norm_address = in.norm->weight;
    }
    fetched.norm = Norm{matrix.norm_values.data(), in.norm->epsilon};
    return fetched;
  }

  void send(const Tensor& result, const Tensor& out) { inner_.write(out.data, result.data, bytes_of(out)); }

  Backend& cpu_;
  BackendTraits traits_;
  std::vector<LayerMatrices> stored_;
  std::vector<LayerMatrices> copies_;  // Empty until the first of a layer's matrices is loaded.
  HostCopies host_;

  size_t streamed_layer_ = 0;
  std::vector<std::unique_ptr<Weight>> streamed_;
  cpu::Workspace input_;
  std::array<cpu::Workspace, 3> outputs_;
};

}  // namespace

std::unique_ptr<Backend> make_split_backend(Backend& gpu, Backend& cpu, std::vector<LayerMatrices> cpu_layers) {
  return std::make_unique<SplitBackend>(gpu, cpu, std::move(cpu_layers));
}

}  // namespace gemlet
