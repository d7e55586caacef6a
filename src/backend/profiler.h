#pragma once

#include <map>
#include <unordered_map>

#include "backend/forwarding_backend.h"

namespace gemlet {

// The calls of one op on one shape and format.
struct OpTime {
  std::string name;  // Such as "project 1536>2048+256+256 Q4_0" or "attend sliding".
  int64_t calls = 0;
  int64_t rows = 0;  // This and the rest are sums over the calls.
  double seconds = 0;
  int64_t bytes = 0;       // Of the weights, keys and values that a call needs, each counted once.
  int64_t operations = 0;  // A multiply-add is two. Only products, experts and attention are counted.
};

// A back end that passes everything on to another, and times each op. It waits for the device before and after each,
// so a device that would fuse or overlap ops is slower under it. The ops of towers are not timed.
class Profiler : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  // What has run since the last call, slowest first. Up to kMaxDecodeRows rows and more than that are listed apart, as
  // they take different kernels.
  std::vector<OpTime> take();

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override;
  std::unique_ptr<Weight> load_table(const StoredTensor& stored) override;
  std::unique_ptr<Weight> load_experts(const StoredExperts& stored) override;
  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override;

  void begin_step(std::span<const Span> spans) override;
  void lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) override;
  void normalize(Tensor x, Norm norm) override;
  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) override;
  void project(const Input& in, std::span<const Projection> projections) override;
  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override;
  void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) override;
  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) override;
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm) override;
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) override;
  void commit_keys(const AttentionLayer& layer) override;
  void route(Tensor scores, const float* expert_scales, Routing out) override;
  void mix_experts(const Mixture& mixture, const Weight& experts) override;
  void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) override;
  void rank(Tensor logits, std::span<Ranking> rankings) override;

 private:
  // What one call has to do.
  struct Work {
    std::string name;
    int rows = 0;
    int64_t bytes = 0;
    int64_t operations = 0;
  };

  // One row of a matrix, or one expert of a stack.
  struct Unit {
    std::string label;
    int64_t bytes = 0;
    int64_t values = 0;
  };

  static Unit row_of(const StoredTensor& stored);
  static Unit expert_of(const StoredExperts& stored);
  std::unique_ptr<Weight> noted(std::unique_ptr<Weight> weight, Unit unit);

  Work product(const char* op, const Input& in, std::span<const Projection> projections) const;
  Work attention(const AttentionLayer& layer, RowRange rows) const;
  Work mixing(const Routing& routing, const Unit& expert);

  template <class Op>
  void time(const Work& work, const Op& op);

  std::unordered_map<const Weight*, Unit> units_;
  Unit streamed_expert_;  // The mean of the layers'.
  std::vector<Span> spans_;
  int step_rows_ = 0;
  std::map<std::pair<std::string, bool>, OpTime> times_;  // By name, and whether the rows are many.
};

}  // namespace gemlet
