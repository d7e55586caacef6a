// Other programs' layouts as ours. What differs is worked out as it is read, through computed files, so the back ends
// need no more formats and experts still stream.
#pragma once

#include <optional>
#include <span>

#include "checkpoint/raw_tensor.h"

namespace gemlet {

// A quantised matrix or stack, whose arrays have been checked to be of these sizes.
struct Quantized {
  int count = 1;
  int rows = 0;
  int cols = 0;
  RawTensor codes;   // [count, rows, cols] codes, the first in the lowest bits.
  RawTensor scales;  // [count, ⌈rows / block_rows⌉, ⌈cols / block_cols⌉] floats, or exponents if they are U8.
  int block_rows = 1;
  int block_cols = 0;
};

// value = E2M1 * scale, as NVFP4 for blocks of 16 with E4M3 scales and as MXFP4 for blocks of 32.
StoredTensor repack_fp4(const Quantized& weight);

// value = E4M3 * scale, rounded to bf16.
StoredTensor repack_fp8(const Quantized& weight);

// value = (code - zero) * scale, as affine. `block_cols` is a multiple of 32. Codes and zeros are both I8, or both
// packed in I32 with an offset of 2^(bits - 1), the zeros down the rows. Without `zeros`, zero is the middle code.
StoredTensor repack_integers(const Quantized& weight, int bits, const std::optional<RawTensor>& zeros);

// One stack of matrices that have the same shape and format.
StoredTensor stack_experts(std::span<const StoredTensor> experts);

}  // namespace gemlet
