#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/choose.h"
#include "backend/cuda/long_products.h"
#include "backend/cuda/short_products.h"
#include "backend/cuda/weights.h"

namespace gemlet::cuda {

// Backend::mix_experts. Every choice gets a result of its own, and a row's results are summed in order of rank, so it
// makes no difference when or with which others an expert arrives.
class ExpertMixer {
 public:
  ExpertMixer(Gpu& gpu, RowOps& row_ops, ShortProducts& short_products, LongProducts& long_products,
              BlockProducts& blocks)
      : gpu_(gpu), row_ops_(row_ops), short_products_(short_products), long_products_(long_products), blocks_(blocks) {}

  static uint64_t workspace_bytes(const StepSize& step);

  void begin(const Mixture& mixture, int experts);

  // Runs the experts at `places`, of which `first` describes the first.
  void add(const TiledExpert& first, const ExpertPlaces& places);

  void finish();

  void discard_workspace() {
    gated_.discard();
    results_.discard();
  }

 private:
  bool is_short() const { return mixture_.routing.rows <= kMaxDecodeRows; }
  int choices() const { return mixture_.routing.rows * mixture_.routing.per_row; }
  AnyRows rows_by_choice(Workspace& workspace, int cols) const;

  Gpu& gpu_;
  RowOps& row_ops_;
  ShortProducts& short_products_;
  LongProducts& long_products_;
  BlockProducts& blocks_;

  Mixture mixture_;
  const uint16_t* rounded_ = nullptr;  // In a long step, the input,
  SortArgs sorted_;                    // and the choices by expert.
  Workspace batches_{gpu_};
  Workspace sorted_choices_{gpu_};
  Workspace gated_{gpu_};
  Workspace results_{gpu_};
};

}  // namespace gemlet::cuda
