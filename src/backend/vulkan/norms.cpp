#include "backend/vulkan/norms.h"

#include <algorithm>

namespace gemlet::vulkan {
namespace {

constexpr int kNormThreads = 256;

struct DigitArgs {
  Tensor x;
  const float* gains;
  float* digits;
  Tensor branch{};
  NormArg branch_norm{};
  float sum_scale = 1;
};

int held_by_thread(int cols) {
  const int held = divide_up(cols, kNormThreads);
  return held > 2 ? round_up(held, 6) : 2;
}

Kernel norm_kernel(int cols, bool is_centred) { return {"norm", {held_by_thread(cols), is_centred}}; }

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

void Norms::to_digits(float* digits, Tensor x, const float* gains) {
  DigitArgs args{x, gains, digits};
  const Stage& sum = held_.stages[0];
  const bool adds = held_.stage_count == 1 && held_.added == 1 && can_follow(x) && sum.x == x.data &&
                    sum.branch != x.data && is_aligned(sum.branch) && is_aligned(sum.weight) && queue_.drop_held();
  if (adds) {
    args.branch = {sum.branch, x.rows, x.cols, x.stride};
    args.branch_norm = NormArg(Norm{sum.weight, sum.epsilon});
    args.sum_scale = sum.scale;
  }
  queue_.dispatch({"to_digits", {adds ? held_by_thread(x.cols) : 0}}, {divide_up(x.cols, 4 * kNormThreads), x.rows},
                  args);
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
