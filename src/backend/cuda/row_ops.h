#pragma once

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/stream_product.h"
#include "backend/cuda/memory.h"

namespace gemlet::cuda {

// Norms and sums along rows. Neighbouring ones share a launch, and in a short step the last can move into the product
// that reads its result.
//
// Such a product must not read the stream that it updates, nor a branch whose memory its outputs may reuse. So whatever
// writes a possible stream or branch also leaves a private copy, and the update moves only if both copies are current.
class RowOps : private HeldOp {
 public:
  explicit RowOps(Gpu& gpu) : gpu_(gpu) {}
  virtual ~RowOps() = default;

  void add(const RowSum& sum);
  void add(const RowUpdate& update);

  // In the launch of the ops held back, if they end with its input.
  void round(const RoundArgs& rounding);

  // Issues the ops held back, apart from an update of `in` that a product can do itself.
  InputUpdate take_update_of(const Tensor& in);

  // The same for a launch with one block for each row, which needs no copies. Its `x` is null if there is none.
  RowUpdate take_whole_update_of(const Tensor& in);

  // Where the launch that writes `branch` should put its copy; null if there is no use for one.
  float* copy_for_branch(const Tensor& branch);

  // Every other op must say what it writes.
  void note_write(const void* data, uint64_t bytes);
  void note_write(const Tensor& tensor);

 private:
  void issue() override;
  void launch_chain(float* copy);
  bool continues_chain(const RowUpdate& update) const;
  float* copy(int index);

  Gpu& gpu_;
  RowChain chain_;

  Workspace copies_{gpu_};  // Two that the stream takes in turn, and one for the branch.
  int stream_copy_ = 0;
  Tensor copied_stream_;
  Tensor copied_branch_;
};

}  // namespace gemlet::cuda
