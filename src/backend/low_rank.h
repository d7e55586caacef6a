// A LoRA's change to a matrix, in the one layout that every back end reads.
#pragma once

#include <cstdint>

#include "backend/tensor.h"

namespace gemlet {

// The change is scale * bᵀ · a. Both factors are float16, padded with zeros, and in the back end's memory; `b` follows
// `a`, whose address is a multiple of 16.
struct LowRank {
  static constexpr int kRankStep = 8;
  static constexpr int kBlockOutputs = 64;

  const uint16_t* a = nullptr;  // [rank, inputs]
  const uint16_t* b = nullptr;  // [blocks of outputs, rank, kBlockOutputs]
  int rank = 0;                 // A multiple of kRankStep; 0 for no change.
  float scale = 1;

  bool operator==(const LowRank&) const = default;
};

struct LowRankProjection {
  LowRank factors;
  Tensor inner;  // [rows of the input, rank], for the op's own use.
  Tensor out;    // As in a Projection.
};

}  // namespace gemlet
