#pragma once

#include <memory>

#include "backend/cuda/memory.h"

namespace gemlet::cuda {

// cuBLASLt, which takes a while to load and is therefore opened only once a long prompt needs it.
class Blas {
 public:
  static constexpr uint64_t kWorkspaceBytes = 32 * kMiB;

  static std::string library_name();
  static bool is_installed();

  // Null if the library cannot be loaded.
  static std::unique_ptr<Blas> open(Gpu& gpu);
  virtual ~Blas() = default;

  struct Shape {
    int rows = 0;
    int cols = 0;
    int outputs = 0;
    int weight_stride = 0;
    bool is_f16 = false;  // Of both operands, which are otherwise bfloat16.
  };

  // out = in · weightᵀ, for 16-bit operands and with float32 sums. Every row starts at a multiple of 16 bytes.
  virtual void multiply(const uint16_t* in, const uint16_t* weight, const AnyRows& out, Shape shape) = 0;

  virtual void discard_workspace() = 0;
};

}  // namespace gemlet::cuda
