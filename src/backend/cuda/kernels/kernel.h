// What the host and the kernels share. Each kernel takes one struct, which its header declares.
#pragma once

#include <cstdint>

#include "backend/cuda/layout.h"
#include "backend/operands.h"

namespace gemlet::cuda {

constexpr int kWarp = 32;

// Up to this many rows, products can run on the kernels for decoding, which give each row the bits that it would
// have alone.
constexpr int kMostBatchRows = 32;

constexpr int kMostLogitRows = 128;

template <class Args>
struct Kernel {
  void (*function)(Args) = nullptr;
  int threads = 0;
  int shared_bytes = 0;
};

// The arguments of a short step's launches can be compared, so that Queue can tell when a step repeats. Views are equal
// if they show the same memory in the same way.
inline bool operator==(const Tensor& a, const Tensor& b) {
  return a.data == b.data && a.rows == b.rows && a.cols == b.cols && a.stride == b.stride;
}
inline bool operator==(const KvRows& a, const KvRows& b) {
  return a.keys == b.keys && a.values == b.values && a.capacity == b.capacity;
}
inline bool operator==(const Routing& a, const Routing& b) {
  return a.experts == b.experts && a.weights == b.weights && a.rows == b.rows && a.per_row == b.per_row;
}
inline bool operator==(const Matrix& a, const Matrix& b) {
  return a.format == b.format && a.rows == b.rows && a.cols == b.cols && a.data == b.data && a.scales == b.scales &&
         a.biases == b.biases;
}

// Rows of float32 or of bfloat16.
struct AnyRows {
  void* data = nullptr;
  int stride = 0;  // In values.
  bool is_bf16 = false;

  bool operator==(const AnyRows&) const = default;
};

// Where the experts of one launch are. Unless some are listed, all are there, in order.
struct ExpertPlaces {
  static constexpr int kMostListed = 16;
  static constexpr int64_t kLeftOut = INT64_MIN;

  int64_t stride = 0;  // Bytes from one expert to the next, if all are there.
  int listed = 0;
  int experts[kMostListed] = {};
  int64_t offsets[kMostListed] = {};

  // From the launch's weights, in bytes, or kLeftOut.
  constexpr int64_t offset_of(int expert) const {
    if (listed == 0) return expert * stride;
    for (int i = 0; i < listed; ++i) {
      if (experts[i] == expert) return offsets[i];
    }
    return kLeftOut;
  }

  bool operator==(const ExpertPlaces&) const = default;
};

}  // namespace gemlet::cuda
