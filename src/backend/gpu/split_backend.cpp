#include "backend/gpu/split_backend.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "gemlet/error.h"

namespace gemlet {
namespace {

size_t bytes_of(const Tensor& x) {
  assert(x.stride == x.cols);
  return sizeof(float) * x.rows * x.cols;
}

Tensor shaped_like(const Tensor& x, cpu::Workspace& memory) {
  return {memory.reserve<float>(static_cast<size_t>(kMostCpuRows) * x.cols), x.rows, x.cols, x.cols};
}

}  // namespace

struct SplitBackend::HostMatrix : Weight {
  size_t layer = 0;
  size_t index = 0;  // Among the layer's matrices.
  std::unique_ptr<Weight> on_cpu;

  // The weight of the norm that its input last came with: where the GPU has it, and the host's copy.
  mutable const float* norm_address = nullptr;
  mutable std::vector<float> norm_values;
};

SplitBackend::SplitBackend(Backend& gpu, Backend& cpu, std::vector<LayerMatrices> cpu_layers)
    : ForwardingBackend(gpu),
      cpu_(cpu),
      traits_(gpu.traits()),
      stored_(std::move(cpu_layers)),
      copies_(stored_.size()),
      host_(gpu, cpu.traits().threads) {
  traits_.kernels += " with " + cpu.traits().kernels;
}

std::unique_ptr<Weight> SplitBackend::load_matrix(const StoredTensor& stored) {
  for (size_t layer = 0; layer < stored_.size(); ++layer) {
    const auto found = std::ranges::find_if(stored_[layer], [&](const StoredTensor& listed) {
      return listed.data.file == stored.data.file && listed.data.offset == stored.data.offset;
    });
    if (found != stored_[layer].end()) return load_on_host(layer, found - stored_[layer].begin());
  }
  return inner_.load_matrix(stored);
}

std::unique_ptr<Weight> SplitBackend::load_on_host(size_t layer, size_t index) {
  if (copies_[layer].empty()) copies_[layer] = host_.copy(stored_[layer]);
  auto matrix = std::make_unique<HostMatrix>();
  matrix->layer = layer;
  matrix->index = index;
  matrix->on_cpu = cpu_.load_matrix(copies_[layer][index]);
  matrix->rows = matrix->on_cpu->rows;
  matrix->cols = matrix->on_cpu->cols;
  return matrix;
}

void SplitBackend::set_promoted_layers(int count) {
  while (promoted_layers() > count) promoted_.pop_back();
  try {
    while (may_promote_ && promoted_layers() < count) {
      LoadedLayer layer;
      for (const StoredTensor& copy : copies_.rbegin()[promoted_layers()]) layer.push_back(inner_.load_matrix(copy));
      promoted_.push_back(std::move(layer));
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
    promoted_.clear();  // The steps will need what another program has left.
    may_promote_ = false;
  }
}

void SplitBackend::discard_workspace() {
  streamed_.clear();
  inner_.discard_workspace();
}

void SplitBackend::project(const Input& in, std::span<const Projection> projections) {
  const HostMatrix* first = in_host_memory(*projections.front().weight);
  if (!first) return inner_.project(in, projections);

  const bool is_on_gpu = runs_on_gpu(*first, in.x.rows);
  std::array<Projection, 3> room;
  const std::span placed = std::span(room).first(projections.size());
  for (size_t i = 0; i < placed.size(); ++i) {
    const HostMatrix& matrix = *in_host_memory(*projections[i].weight);
    const Tensor& out = projections[i].out;
    placed[i] =
        is_on_gpu ? Projection{&on_gpu(matrix), out} : Projection{matrix.on_cpu.get(), shaped_like(out, outputs_[i])};
  }
  if (is_on_gpu) return inner_.project(in, placed);
  cpu_.project(fetch(in, *first), placed);
  for (size_t i = 0; i < placed.size(); ++i) send(placed[i].out, projections[i].out);
}

void SplitBackend::project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) {
  const HostMatrix* host_gate = in_host_memory(gate);
  if (!host_gate) return inner_.project_gated(in, gate, up, out);

  const HostMatrix& host_up = *in_host_memory(up);
  if (runs_on_gpu(*host_gate, in.x.rows)) return inner_.project_gated(in, on_gpu(*host_gate), on_gpu(host_up), out);
  const Tensor result = shaped_like(out, outputs_[0]);
  cpu_.project_gated(fetch(in, *host_gate), *host_gate->on_cpu, *host_up.on_cpu, result);
  send(result, out);
}

const SplitBackend::HostMatrix* SplitBackend::in_host_memory(const Weight& weight) {
  return dynamic_cast<const HostMatrix*>(&weight);
}

bool SplitBackend::runs_on_gpu(const HostMatrix& matrix, int rows) const {
  return rows > kMostCpuRows || std::cmp_greater_equal(matrix.layer, cpu_layers());
}

// The host lists a step well ahead of the GPU, so a layer asked for now crosses while the one before it runs.
const Weight& SplitBackend::on_gpu(const HostMatrix& matrix) {
  if (const size_t from_end = stored_.size() - 1 - matrix.layer; from_end < promoted_.size()) {
    return *promoted_[from_end][matrix.index];
  }
  if (streamed_.empty() || streamed_layer_ != matrix.layer) {
    streamed_.clear();
    streamed_ = inner_.stream_matrices(copies_[matrix.layer]);
    streamed_layer_ = matrix.layer;
  }
  return *streamed_[matrix.index];
}

Input SplitBackend::fetch(const Input& in, const HostMatrix& matrix) {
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

void SplitBackend::send(const Tensor& result, const Tensor& out) { inner_.write(out.data, result.data, bytes_of(out)); }

}  // namespace gemlet
