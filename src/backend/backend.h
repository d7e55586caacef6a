#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/expert_slots.h"
#include "backend/operands.h"
#include "base/numbers.h"

namespace gemlet {

// What the model and the memory plan need to know about a back end.
struct BackendTraits {
  std::string device;   // "cpu", "cuda" or "vulkan"
  std::string kernels;  // For people: the instruction set and threads, or the card.
  int threads = 1;      // Of the host's, that compute.

  int tile_rows = 0;       // The most rows to give an op at once, apart from the routing and mixing of experts.
  int kv_value_bytes = 2;  // Of one element of a cached key or value.

  int logit_rows = kMaxDecodeRows;  // The most rows to find the logits of at once.
  int usual_parallel = 8;           // How many requests to serve together, unless the user says.
  int slots_per_buffer = 1;         // Expert slots are taken and given back so many at a time.
  int slots_in_transit = 0;         // Filling them from HostCopies takes the room of so many more.
  bool needs_warm_up = false;       // It loads kernels and libraries when a step first needs them.

  bool commits_lazily = false;  // A buffer counts only as far as it has been touched.
  bool maps_weights = false;    // It reads them where they lie, so engines with the same files share them.

  // What is free on a device with memory of its own. Unset, the back end shares the process's.
  std::optional<uint64_t> free_device_bytes;
  uint64_t driver_bytes = 0;                // How much of either the driver and its libraries take.
  std::optional<uint64_t> reachable_bytes;  // The most of the process's memory that a GPU which shares it can use.
  uint64_t largest_buffer_bytes = UINT64_MAX;
  bool may_drive_display = true;  // If it has its own memory, a desktop may soon want more of that.

  // A buffer of more than half of this takes whole multiples of it.
  uint64_t buffer_page_bytes = 1;
  uint64_t footprint(uint64_t bytes) const {
    return bytes > buffer_page_bytes / 2 ? round_up(bytes, buffer_page_bytes) : bytes;
  }
};

// What decides how much memory the ops of a step need.
struct StepSize {
  int rows = 0;
  int hidden = 0;  // Values in a row of the stream.
  int widest = 0;  // Values in a row of any activation.
  int experts_per_row = 0;
  int expert_width = 0;
  int two_way_keys = 0;  // Values in the widest row of keys, if the layers are two-way.
};

class TowerOps;

// The one seam between the model and a device.
//
// Ops take effect in the order they are called, but may be deferred, fused or replayed from a graph until `read`,
// `rank` or `synchronize` asks for a result. What an op is given in host memory is copied before it returns. Sums
// are float32, and no result depends on the number of threads or on timing. Outputs do not overlap inputs unless said.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual const BackendTraits& traits() const = 0;

  // Memory. Nothing made here may outlive the back end.

  virtual std::unique_ptr<Buffer> allocate(uint64_t bytes) = 0;
  virtual void write(void* destination, const void* host, size_t bytes) = 0;
  virtual void read(void* host, const void* source, size_t bytes) = 0;
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual void flush() {}  // Sets a device to work on the ops so far, before the host turns to something else.
  virtual void synchronize() = 0;

  // As `read` and `write`, but for any thread, while ops go on. No op since the last `synchronize` may write to that
  // memory, nor for `write_aside` read it.
  virtual void read_aside(void* host, const void* source, size_t bytes) = 0;
  virtual void write_aside(void* destination, const void* host, size_t bytes) = 0;

  // What the back end holds of a device's own memory.
  virtual std::optional<uint64_t> device_bytes() const { return std::nullopt; }

  // Weights. Quantised values are kept exactly.

  virtual std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) = 0;
  virtual std::unique_ptr<Weight> load_table(const StoredTensor& stored) = 0;  // For `lookup`; stays on disk.
  virtual std::unique_ptr<Weight> load_experts(const StoredExperts& stored) = 0;
  virtual std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) = 0;

  // For a model that never decodes. To multiply faster, a back end may round 16-bit values to int16, and 8-bit ones
  // anew.
  virtual std::unique_ptr<Weight> load_encoder_matrix(const StoredTensor& stored) { return load_matrix(stored); }

  // After the last weight that was loaded from `stored` has gone: frees what the system still holds for it.
  virtual void forget(const StoredTensor& /*stored*/) {}

  // Lets a GPU's link read one of the HostCopies unaided, for as long as the result lives. Null if that is refused, or
  // would gain nothing.
  virtual std::shared_ptr<void> pin(const File& /*copy*/) { return nullptr; }

  // Loads a layer of HostCopies for a short stay. The caller lets it go before the next call or `discard_workspace`.
  virtual std::vector<std::unique_ptr<Weight>> stream_matrices(std::span<const StoredTensor> copies) {
    std::vector<std::unique_ptr<Weight>> weights;
    for (const StoredTensor& copy : copies) weights.push_back(load_matrix(copy));
    return weights;
  }

  // What loading would take, for the memory plan.
  virtual uint64_t loaded_bytes(const StoredTensor& stored) const = 0;
  virtual uint64_t slot_bytes(const StoredExperts& stored) const = 0;
  virtual uint64_t streamed_bytes(std::span<const StoredTensor> stored) const {
    uint64_t total = 0;
    for (const StoredTensor& matrix : stored) total += loaded_bytes(matrix);
    return total;
  }

  // A bound on what the ops take for themselves in a step. After `discard_workspace`, a back end holds no more than
  // the bound for a step of decoding.
  virtual uint64_t workspace_bytes(const StepSize& step) const = 0;
  virtual void discard_workspace() = 0;

  // Says which position each row has, and where its sequence's cache is, for the attention ops that follow.
  virtual void begin_step(std::span<const Span> spans) = 0;

  // out[i] = table[ids[i]] * scale, for a table or a matrix. A narrower `out` gets the leading columns.
  virtual void lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) = 0;

  // The same for ids in the back end's memory.
  virtual void lookup_chosen(const Weight& table, const int32_t* ids, float scale, Tensor out) {
    std::vector<int32_t> on_host(out.rows);
    read(on_host.data(), ids, sizeof(int32_t) * out.rows);
    lookup(table, on_host, scale, out);
  }

  // x = norm(x)
  virtual void normalize(Tensor x, Norm norm) = 0;

  // x = (x + norm(branch)) * scale
  virtual void add_normed(Tensor x, Tensor branch, Norm norm, float scale) = 0;

  // out = in · weightᵀ, for up to three weights.
  virtual void project(const Input& in, std::span<const Projection> projections) = 0;
  void project(const Input& in, const Weight& weight, Tensor out) {
    const Projection only{&weight, out};
    project(in, {&only, 1});
  }

  // out = x · weightᵀ for the tokens of each row's chosen clusters, and -infinity for the others.
  virtual void project_clusters(Tensor x, const Weight& weight, const Clusters& clusters, Tensor out) = 0;

  // out = gelu(in · gateᵀ) * (in · upᵀ)
  virtual void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) = 0;

  // out = gelu(in · gateᵀ) * factor
  virtual void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) = 0;

  // out += scale * (in · aᵀ) · b, for up to three pairs of factors. Inputs stay float32.
  virtual void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) = 0;

  // Norms and turns the keys, norms the values, and stores both in flight. `keys` and `values` are
  // [rows, kv_heads * head_dim] for the step's rows from `first_row`; they may be the same tensor.
  virtual void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                          std::optional<Norm> value_norm) = 0;

  // out = softmax(rope(norm(queries)) · keys) · values, unscaled. All keys that the rows see have been staged.
  // `queries` and `out` are [rows, heads * head_dim] for the step's rows from `first_row`. The queries may be
  // overwritten.
  virtual void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) = 0;

  // Moves the step's keys and values to the caches.
  virtual void commit_keys(const AttentionLayer& layer) = 0;

  // Picks the best `out.per_row` of each row of scores, the lower index first among equals. Their weights are the
  // softmax over those picked, times their entries in `expert_scales`. The picks are distinct even among NaNs.
  virtual void route(Tensor scores, const float* expert_scales, Routing out) = 0;

  // The two forms give the same bits.
  virtual void mix_experts(const Mixture& mixture, const Weight& experts) = 0;
  virtual void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) = 0;

  // Answers them all, with as few waits for the device as it can.
  virtual void rank(Tensor logits, std::span<Ranking> rankings) = 0;

  // Writes the id of each row's best logit to the back end's memory, without waiting.
  virtual void choose_tokens(Tensor logits, int32_t* ids) = 0;

  // The further ops that images and audio need.
  virtual TowerOps& tower_ops() = 0;
};

}  // namespace gemlet
