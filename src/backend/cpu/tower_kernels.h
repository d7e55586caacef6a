// The arithmetic of the towers, as one more table of single-threaded functions for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/weight_format.h"

namespace gemlet::cpu {

// Rows as `TowerKernels::pack` leaves them, each `packed_bytes(cols)` after the last.
struct PackedRows {
  const uint8_t* data;
  int rows;
  int cols;
};

// out[r * stride + i] = clamp(input row r · weight row (first + i), least, most), for i < count.
struct PackedProduct {
  PackedRows in;
  const Matrix* weight;
  int first;
  int count;
  float least;
  float most;
  float* out;
  ptrdiff_t stride;
};

constexpr int kQueriesPerCall = 64;
constexpr size_t kAttendScratchBytes = size_t{256} * 1024;

// Some queries of one head, which their results replace, and all of its keys. A head has up to 512 values.
struct PackedHead {
  float* queries;
  ptrdiff_t stride;
  int count;          // Up to kQueriesPerCall.
  PackedRows keys;    // [keys, head_dim]
  PackedRows values;  // [head_dim, keys]

  // With a window, query i sees the keys j for which |first_position + i - j| < window.
  int window = 0;
  int first_position = 0;
};

struct TowerKernels {
  size_t (*packed_bytes)(int cols);
  void (*pack)(const float* values, int cols, uint8_t* out);

  // Scratch memory is aligned to 64 bytes. This much is for `multiply`.
  size_t (*scratch_bytes)(int cols, int outputs);
  void (*multiply)(const PackedProduct& product, uint8_t* scratch);
  void (*attend)(const PackedHead& head, uint8_t* scratch);

  // This works in place too.
  void (*sigmoid_times)(const float* gate, const float* factor, int count, float* out);
};

}  // namespace gemlet::cpu
