#pragma once

#include "backend/cuda/kernels/block_product.h"
#include "backend/cuda/row_ops.h"

namespace gemlet::cuda {

// Launches the products of block_product.h, with the kernel and the blocks that suit the card and the shape.
class BlockProducts {
 public:
  BlockProducts(Gpu& gpu, RowOps& row_ops) : gpu_(gpu), row_ops_(row_ops) {}

  static uint64_t workspace_bytes();

  // Of rows that follow one another. The parts are chosen here.
  void multiply(BlockArgs args, Layout layout);

  // How many choices should make a batch, and the product of so many such batches.
  int batch_rows(int choices, int experts) const;
  void multiply_batches(const BlockArgs& args, Layout layout, int batch_rows, int batches);

  void discard_workspace() { partial_.discard(); }

 private:
  // How a product is shared among blocks.
  struct Cut {
    int rows = 0;
    int parts = 1;
  };

  Cut cut_for_wide_blocks(const BlockArgs& args, Layout layout) const;
  Cut cut_for_warpgroups(const BlockArgs& args) const;
  void launch(BlockArgs args, Layout layout, int rows, int row_blocks);
  void sum_parts(const BlockArgs& args);

  Gpu& gpu_;
  RowOps& row_ops_;
  Workspace partial_{gpu_};
};

}  // namespace gemlet::cuda
