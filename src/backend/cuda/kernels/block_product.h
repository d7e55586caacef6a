// The product of many rows with a matrix that is unpacked in registers. It serves experts, whose rows are scattered,
// and steps too short to repay unpacking a matrix for cuBLAS.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

// A block takes so many rows, by blockIdx.y, through so many rows of weights, by blockIdx.x. In a gated product half of
// those are the gate's.
struct BlockShape {
  int rows;
  int weight_rows;
};

// Bound by arithmetic. It rounds the weights to bfloat16.
constexpr BlockShape kWideBlock{64, 256};

// For experts with few rows each, and bound by memory. It multiplies the weights' codes, and scales the sums.
constexpr BlockShape kNarrowBlock{16, 128};

// Up to a block's rows of one expert's choices, as a run of the choices in order of their experts.
struct ExpertBatch {
  int expert = 0;
  int first = 0;
  int count = 0;
};

struct BlockTarget {
  const uint8_t* tiles = nullptr;
  AnyRows out;
  int outputs = 0;

  constexpr int padded_outputs() const { return round_up(outputs, 4); }

  bool operator==(const BlockTarget&) const = default;
};

struct BlockArgs {
  const uint16_t* in = nullptr;  // bfloat16
  int rows = 0;
  int cols = 0;
  BlockTarget targets[3];

  // With one of these, the only target is a gate, and out = gelu(product) * the other. `factor` may be `out` itself.
  const uint8_t* up = nullptr;
  AnyRows factor;
  uint16_t* rounded = nullptr;  // If given, it gets such a result too, as bfloat16 without gaps.

  // With `batches`, row choice / choices_per_input of `in` goes through its expert to row `choice` of `out`.
  const ExpertBatch* batches = nullptr;
  const int32_t* sorted_choices = nullptr;
  int choices_per_input = 1;
  ExpertPlaces places;

  // To fill the card, wide blocks can share out the columns, by blockIdx.z. They then leave their sums in `partial`,
  // [rows, parts, partial_cols()], in which the outputs of the matrices follow one another.
  int parts = 1;
  float* partial = nullptr;

  int stages = 0;  // For the warpgroup kernel.

  constexpr int partial_cols() const {
    return (up ? 2 : 1) * targets[0].padded_outputs() + targets[1].padded_outputs() + targets[2].padded_outputs();
  }
  constexpr int block_outputs(int weight_rows) const { return up ? weight_rows / 2 : weight_rows; }
  constexpr int output_blocks(BlockShape shape) const {
    int blocks = 0;
    for (const BlockTarget& target : targets) blocks += divide_up(target.outputs, block_outputs(shape.weight_rows));
    return blocks;
  }

  bool operator==(const BlockArgs&) const = default;
};
Kernel<BlockArgs> wide_product_kernel(Layout layout);
Kernel<BlockArgs> narrow_product_kernel(Layout layout);  // Only with `batches`, and one target.

// Adds up the parts in order, and finishes the product. The grid is [blocks of outputs, rows], for kSummedBlock.
constexpr BlockShape kSummedBlock{1, 512};
Kernel<BlockArgs> sum_parts_kernel();

}  // namespace gemlet::cuda
