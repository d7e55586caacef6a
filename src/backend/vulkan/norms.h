#pragma once

#include "backend/vulkan/memory.h"

namespace gemlet::vulkan {

// Norms of whole rows. A dispatch costs more than a row that decodes, so norms that follow each other share one.
class Norms {
 public:
  explicit Norms(Queue& queue) : queue_(queue) {}

  void normalize(Tensor x, Norm norm) { add(x, x, norm, 1, /*is_added=*/false); }
  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) { add(x, branch, norm, scale, /*is_added=*/true); }

  void copy_normed(Tensor x, Tensor branch, Norm norm) { add(x, branch, norm, 1, /*is_added=*/false); }

  // x = norm(x - its mean) + bias
  void centre_and_normalize(Tensor x, Norm norm, const float* bias);

  // Rounds rows that decode, times `gains` if there are any, as shaders/dots/digits.glsl says. A sum that has just made
  // them joins that dispatch.
  void to_digits(float* digits, Tensor x, const float* gains);

 private:
  struct Stage {
    float* x;
    float* branch;
    const float* weight;
    float epsilon;
    float scale;
  };

  struct Args {
    std::array<Stage, 3> stages;
    const float* bias;
    int32_t rows;
    int32_t cols;
    int32_t x_stride;
    int32_t branch_stride;
    int32_t stage_count;
    int32_t added;
  };

  void add(Tensor x, Tensor branch, Norm norm, float scale, bool is_added);
  bool can_follow(Tensor x) const;

  Queue& queue_;
  Args held_{};  // Of the dispatch that the queue may still be holding.
};

}  // namespace gemlet::vulkan
