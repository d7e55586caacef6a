#pragma once

#include <vector>

#include "backend/cuda/bunches.h"
#include "backend/cuda/long_products.h"
#include "backend/cuda/short_products.h"

namespace gemlet::cuda {

// The attention ops of Backend.
//
// The spans at the end of a step that have up to kMaxDecodeRows each are short. They write their keys straight to the
// caches, usually in the launch that attends. The rows before them are those of prompts. Either part takes a few
// launches, however many sequences it has. In a two-way layer no span counts as short, nor does one with a picture.
class Attention : private HeldOp {
 public:
  Attention(Gpu& gpu, ShortProducts& short_products, LongProducts& long_products)
      : gpu_(gpu), short_products_(short_products), long_products_(long_products) {}
  virtual ~Attention() = default;

  static uint64_t workspace_bytes(int rows, int widest);

  void begin_step(std::span<const Span> spans);
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm);
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out);
  void commit_keys(const AttentionLayer& layer);

 private:
  // A span, with its tables on the card.
  struct PlacedSpan {
    RowRange rows;  // In the step.
    StepRow first;
    SharedKeys shared;
  };

  // The bunches of some of the step's rows, on the card.
  struct BunchList {
    RowRange rows;
    bool is_of_shared_keys = false;
    int most_rows = 0;  // In a bunch.
    const Bunch* bunches = nullptr;
    int count = 0;
  };

  // An op's rows in the step, in two parts.
  struct Parts {
    RowRange prompts;
    RowRange short_spans;
  };

  Parts parts_of(const AttentionLayer& layer, RowRange rows) const;
  HeadShape shape_of(const AttentionLayer& layer) const;
  CachedHeads cache_of(const AttentionLayer& layer) const;
  void for_each_span(RowRange rows, const auto& work) const;
  void upload(std::span<const Span> spans, std::span<const SharedKeys> shared);
  void issue() override;
  void prepare(const PrepareArgs& args);
  void take_staging(RowRange rows, StepAttentionArgs& args);
  int most_splits(const HeadShape& shape, int rows) const;
  int sets_for(const HeadShape& shape, int rows) const;
  BunchList list_bunches(BunchList wanted);
  void launch_splits(const StepAttentionArgs& args, int sets, dim3 grid);
  void attend_as_neighbours(StepAttentionArgs& args, RowRange rows);
  void attend_as_listed(StepAttentionArgs& args, RowRange rows, int longest_span, bool shares_keys);
  void attend_short_spans(const AttentionLayer& layer, RowRange rows, const RawHeads& queries, Tensor out,
                          bool is_whole);
  void attend_prompts(const AttentionLayer& layer, RowRange rows, const RawHeads& queries, Tensor out, bool is_whole);

  Gpu& gpu_;
  ShortProducts& short_products_;
  LongProducts& long_products_;
  std::vector<PlacedSpan> spans_;
  int step_rows_ = 0;
  int first_short_row_ = 0;
  int lag_ = 0;  // 1 for a drafter's rows. The kernels mask such a row as the one before it, in a window one longer.
  StepAttentionArgs staging_;  // The keys of short spans, while they are held back.

  std::vector<uint8_t> description_;  // The step's rows and then its tables,
  Workspace described_{gpu_};         // and the same on the card.
  const StepRow* rows_ = nullptr;
  uint8_t* const* blocks_ = nullptr;
  std::vector<BunchList> bunch_lists_;  // Those made for this step, end to end in `listed_`.
  Workspace listed_{gpu_};
  Workspace partial_sums_{gpu_};
};

}  // namespace gemlet::cuda
