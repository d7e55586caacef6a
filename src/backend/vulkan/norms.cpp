#include "backend/vulkan/norms.h"

#include <algorithm>

namespace gemlet::vulkan {
namespace {

Kernel norm_kernel(int cols, bool is_centred) {
  const int held = divide_up(cols, 256);
  return {"norm", {held > 2 ? round_up(held, 6) : 2, is_centred}};
}

}  // namespace

void Norms::centre_and_normalize(Tensor x, Norm norm, const float* bias) {
  queue_.dispatch(
      norm_kernel(x.cols, /*is_centred=*/true), {std::min(x.rows, kMostGroups)},
      Args{{{{x.data, x.data, norm.weight, norm.epsilon, 1}}}, bias, x.rows, x.cols, x.stride, x.stride, 1, 0});
}

void Norms::add(Tensor x, Tensor branch, Norm norm, float scale, bool is_added) {
  if (!can_follow(x) || !can_follow(branch) || !queue_.drop_held()) {
    held_ = {.rows = x.rows, .cols = x.cols, .x_stride = x.stride, .branch_stride = branch.stride};
  }
  held_.added |= int{is_added} << held_.stage_count;
  held_.stages[held_.stage_count++] = {x.data, branch.data, norm.weight, norm.epsilon, scale};
  queue_.hold(norm_kernel(x.cols, /*is_centred=*/false), {std::min(x.rows, kMostGroups)}, held_);
}

// Threads do not wait for each other between stages, so two tensors must be the same or share nothing.
bool Norms::can_follow(Tensor x) const {
  if (held_.stage_count == std::ssize(held_.stages) || x.rows != held_.rows || x.cols != held_.cols ||
      x.stride != held_.x_stride || x.stride != held_.branch_stride) {
    return false;
  }
  const auto is_same_or_apart = [&](const float* other) {
    return other == x.data || other >= x.row(x.rows) || other + (x.row(x.rows) - x.data) <= x.data;
  };
  return std::ranges::all_of(std::span(held_.stages).first(held_.stage_count), [&](const Stage& stage) {
    return is_same_or_apart(stage.x) && is_same_or_apart(stage.branch);
  });
}

}  // namespace gemlet::vulkan
