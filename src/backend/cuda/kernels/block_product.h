// The product of many rows with a matrix that is unpacked in registers. It serves experts, whose rows are scattered,
// and prompts too short to repay unpacking a matrix for cuBLAS.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

// A block takes so many rows, by blockIdx.y, to so many outputs, by blockIdx.x.
constexpr int kBlockRows = 64;
constexpr int kBlockOutputs = 256;

// Up to kBlockRows choices of one expert, as a run of the choices in order of their experts.
struct ExpertBatch {
  int expert = 0;
  int first = 0;
  int count = 0;
};

struct BlockArgs {
  const uint16_t* in = nullptr;  // bfloat16
  int rows = 0;
  TiledMatrix weight;  // Its rows are the outputs.
  AnyRows out;
  AnyRows factor;  // If given, out = gelu(product) * factor. It may be `out` itself.

  // With `batches`, row choice / choices_per_input of `in` goes through its expert to row `choice` of `out`.
  const ExpertBatch* batches = nullptr;
  const int32_t* sorted_choices = nullptr;
  int choices_per_input = 1;
  ExpertPlaces places;
};
Kernel<BlockArgs> block_product_kernel(Layout layout);

}  // namespace gemlet::cuda
