// What the kernels for BlockArgs share: which outputs a block has, and how a product is finished.
#pragma once

#include "backend/cuda/kernels/block_product.h"
#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {

struct BlockOutputs {
  const BlockTarget* target;
  int first;
  int partial_col = 0;  // Where the target begins in a row of partial sums.

  __device__ BlockOutputs(const BlockArgs& args, int weight_rows, int block) : target(args.targets) {
    const int each = args.block_outputs(weight_rows);
    for (first = block * each; first >= target->outputs; ++target) {
      first -= divide_up(target->outputs, each) * each;
      partial_col += target->padded_outputs();
    }
  }

  // The target's partial sums for one row; or with `is_up`, those of the other matrix of a gated product.
  __device__ float* partial_sums(const BlockArgs& args, int row, int part, bool is_up) const {
    return args.partial + (int64_t{row} * args.parts + part) * args.partial_cols() +
           (is_up ? target->padded_outputs() : partial_col);
  }
};

// The rows of a block, which are `height` unless they are the last or an expert's.
__device__ inline ExpertBatch batch_of(const BlockArgs& args, int block, int height) {
  return args.batches ? args.batches[block] : ExpertBatch{0, block * height, min(height, args.rows - block * height)};
}

// Row `index` of a batch is in this row of the input, and goes to this row of the output.
__device__ inline int input_row(const BlockArgs& args, int index) {
  return args.batches ? args.sorted_choices[index] / args.choices_per_input : index;
}
__device__ inline int output_row(const BlockArgs& args, int index) {
  return args.batches ? args.sorted_choices[index] : index;
}

// Rows of bfloat16 have an even length.
__device__ inline float2 load_pair(const AnyRows& rows, int row, int col, bool has_second) {
  const int64_t at = int64_t{row} * rows.stride + col;
  if (rows.is_bf16) return unpack_bf16(static_cast<const uint32_t*>(rows.data)[at / 2]);
  const float* values = static_cast<const float*>(rows.data) + at;
  return {values[0], has_second ? values[1] : 0};
}

// Finishes two neighbouring outputs, if they exist. `up` counts only in a product that has one.
__device__ __noinline__ static void write_pair(const BlockArgs& args, const BlockTarget& target, int row, int col,
                                               float2 pair, float2 up) {
  if (col >= target.outputs) return;
  const bool has_second = col + 1 < target.outputs;
  if (args.factor.data) up = load_pair(args.factor, row, col, has_second);
  if (args.factor.data || args.up) pair = {gelu(pair.x) * up.x, gelu(pair.y) * up.y};
  const int64_t at = int64_t{row} * target.out.stride + col;
  if (target.out.is_bf16) {
    static_cast<uint32_t*>(target.out.data)[at / 2] = pack_bf16(pair);
  } else {
    static_cast<float*>(target.out.data)[at] = pair.x;
    if (has_second) static_cast<float*>(target.out.data)[at + 1] = pair.y;
  }
  if (args.rounded) *reinterpret_cast<uint32_t*>(args.rounded + int64_t{row} * target.outputs + col) = pack_bf16(pair);
}

// Finishes four neighbouring outputs in any number of rows, with the widest accesses if their places allow it.
class FourWriter {
 public:
  __device__ FourWriter(const BlockArgs& args, const BlockTarget& target, int col)
      : args_(args),
        target_(target),
        out_(target.out),
        col_(col),
        is_whole_(col + 4 <= target.outputs && is_aligned(out_) && is_aligned(args.factor)) {}

  __device__ void write(int row, float4 four, float4 up) const {
    if (!is_whole_) {
      write_pair(args_, target_, row, col_, {four.x, four.y}, {up.x, up.y});
      write_pair(args_, target_, row, col_ + 2, {four.z, four.w}, {up.z, up.w});
      return;
    }
    if (const AnyRows& factor = args_.factor; factor.data) {
      up = factor.is_bf16 ? unpack_bf16(at<uint2>(factor, row)) : at<float4>(factor, row);
    }
    if (args_.factor.data || args_.up) four = gelu(four) * up;
    if (out_.is_bf16) {
      at<uint2>(out_, row) = pack_bf16(four);
    } else {
      at<float4>(out_, row) = four;
    }
    if (args_.rounded) at<uint2>({args_.rounded, target_.outputs}, row) = pack_bf16(four);
  }

 private:
  __device__ static bool is_aligned(const AnyRows& rows) {
    return rows.stride % 4 == 0 && reinterpret_cast<uintptr_t>(rows.data) % 16 == 0;
  }

  template <class Four>
  __device__ Four& at(const AnyRows& rows, int row) const {
    return static_cast<Four*>(rows.data)[int64_t{row} * (rows.stride / 4) + col_ / 4];
  }

  const BlockArgs& args_;
  const BlockTarget& target_;
  AnyRows out_;
  int col_;
  bool is_whole_;
};

}  // namespace gemlet::cuda
