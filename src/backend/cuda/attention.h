#pragma once

#include <vector>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/short_products.h"

namespace gemlet::cuda {

// The attention ops of Backend.
//
// A short step has up to kMostBatchRows, and up to kMaxDecodeRows of any one sequence. It writes its keys straight to
// the caches, usually in the launch that attends. Its positions lie in device memory, so that the next step can replay
// the same launches. In a two-way layer, or one with blocks, no step counts as short.
class Attention : private HeldOp {
 public:
  Attention(Gpu& gpu, ShortProducts& products) : gpu_(gpu), products_(products) {}
  virtual ~Attention() = default;

  static uint64_t workspace_bytes(int rows, int widest);

  void begin_step(std::span<const Span> spans);
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm);
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out);
  void commit_keys(const AttentionLayer& layer);

 private:
  // Where some of an op's rows meet one span.
  struct Piece {
    int span;
    int span_row;   // The span's first row in the step.
    RowRange rows;  // In the step.
    int first_position;
  };

  struct Staging {
    AttentionLayer layer;
    std::vector<KvRows> caches;  // The layer's own list does not last.
    bool is_short = false;
    int first_row = 0;
    RawHeads keys;
    RawHeads values;
  };

  bool is_short(const AttentionLayer& layer) const { return is_short_ && layer.blocks.empty() && !layer.two_way; }
  HeadShape shape_of(const AttentionLayer& layer) const;
  void for_each_piece(RowRange rows, const auto& work) const;
  void issue() override;
  void prepare(const PrepareArgs& args);
  void take_staging(const AttentionLayer& layer, StepAttentionArgs& args);
  int most_splits(int head_blocks) const;
  void launch_splits(StepAttentionArgs args, int splits, int head_blocks);
  void attend_in_short_step(const AttentionLayer& layer, int first_row, const RawHeads& queries, Tensor out);

  Gpu& gpu_;
  ShortProducts& products_;
  std::vector<Span> spans_;
  int step_rows_ = 0;
  bool is_short_ = false;
  int lag_ = 0;  // 1 for a drafter's rows. The kernels mask such a row as the one before it, in a window one longer.
  Staging staging_;
  Workspace rows_{gpu_};
  Workspace partial_sums_{gpu_};
};

}  // namespace gemlet::cuda
