#include "backend/cuda/row_ops.h"

#include <algorithm>

#include "backend/cuda/kernels/tower_rows.h"

namespace gemlet::cuda {
namespace {

constexpr int kManyHeads = 512;
constexpr int kBranchCopy = 2;
constexpr int kCopyValues = kMaxDecodeRows * kWidestUpdate;

uint64_t extent_of(const Tensor& x) { return x.data ? sizeof(float) * (x.row(x.rows - 1) + x.cols - x.data) : 0; }

bool overlaps(const Tensor& x, const void* data, uint64_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(x.data);
  const auto other = reinterpret_cast<uintptr_t>(data);
  return first < other + bytes && other < first + extent_of(x);
}

bool can_be_copied(const Tensor& x) { return x.rows <= kMaxDecodeRows && x.cols <= kWidestUpdate; }

}  // namespace

void RowOps::add(const RowSum& sum) {
  gpu_.queue.hold(*this);
  chain_ = {.rows = sum.out.rows, .cols = sum.out.cols, .sum = sum};
}

void RowOps::add(const RowUpdate& update) {
  // A block for each of a tower's 40,000 heads would take four times as long.
  if (!update.branch.data && update.x.cols <= kWidestHead && update.x.rows >= kManyHeads) {
    note_write(update.x);
    return gpu_.queue.launch_warps(head_norm_kernel(), update.x.rows, {update.x, update.norm});
  }
  const bool was_held = gpu_.queue.take_back(*this);
  if (!was_held || !continues_chain(update)) {
    if (was_held) issue();
    chain_ = {.rows = update.x.rows, .cols = update.x.cols};
  }
  chain_.updates[chain_.update_count++] = update;
  gpu_.queue.hold(*this);
}

bool RowOps::continues_chain(const RowUpdate& update) const {
  const auto suits = [&](const Tensor& earlier) {
    return std::ranges::all_of(std::array{update.x, update.branch}, [&](const Tensor& later) {
      return earlier == later || !overlaps(earlier, later.data, extent_of(later));
    });
  };
  return chain_.update_count < RowChain::kMostUpdates && update.x.rows == chain_.rows && update.x.cols == chain_.cols &&
         suits(chain_.sum.out) && std::ranges::all_of(chain_.updates, [&](const RowUpdate& link) {
           return suits(link.x) && suits(link.branch);
         });
}

void RowOps::round(const RoundArgs& rounding) {
  if (gpu_.queue.take_back(*this)) {
    const bool joins = chain_.update_count > 0 && chain_.updates[chain_.update_count - 1].x == rounding.in;
    if (joins) chain_.rounding = rounding;
    issue();
    if (joins) return;
  }
  gpu_.queue.launch(round_kernel(rounding.in.cols), rounding.in.rows, rounding);
}

InputUpdate RowOps::take_update_of(const Tensor& in) {
  if (!gpu_.queue.take_back(*this)) return {};
  const RowUpdate last = chain_.updates[std::max(0, chain_.update_count - 1)];
  if (!last.branch.data || last.x != in) {
    issue();
    return {};
  }
  if (chain_.update_count > 1) {
    --chain_.update_count;
    const Tensor result = chain_.updates[chain_.update_count - 1].x;
    launch_chain(can_be_copied(result) ? copy(kBranchCopy) : nullptr);
    copy_for_branch(result);
    chain_ = {.rows = in.rows, .cols = in.cols, .updates = {last}, .update_count = 1};
  }
  if (chain_.sum.terms.data || copied_stream_ != in || copied_branch_ != last.branch) {
    issue();
    return {};
  }
  const float* old_stream = copy(stream_copy_);
  stream_copy_ = 1 - stream_copy_;
  return {old_stream, copy(kBranchCopy), last.norm, last.scale, copy(stream_copy_)};
}

RowUpdate RowOps::take_whole_update_of(const Tensor& in) {
  if (!gpu_.queue.take_back(*this)) return {};
  const RowUpdate last = chain_.updates[std::max(0, chain_.update_count - 1)];
  if (!last.branch.data || last.x != in || in.cols > kWidestUpdate) {
    issue();
    return {};
  }
  if (--chain_.update_count > 0 || chain_.sum.terms.data) launch_chain(nullptr);
  note_write(in);
  return last;
}

void RowOps::issue() {
  const Tensor result = chain_.update_count > 0 ? chain_.updates[chain_.update_count - 1].x : Tensor{};
  const bool is_copied = result.data && can_be_copied(result);
  launch_chain(is_copied ? copy(0) : nullptr);
  if (!is_copied) return;
  stream_copy_ = 0;
  copied_stream_ = result;
}

void RowOps::launch_chain(float* copy) {
  chain_.copy = copy;
  gpu_.queue.launch(row_chain_kernel(chain_.cols), chain_.rows, chain_);
  note_write(chain_.sum.out);
  for (int i = 0; i < chain_.update_count; ++i) note_write(chain_.updates[i].x);
}

float* RowOps::copy_for_branch(const Tensor& branch) {
  if (!can_be_copied(branch)) return nullptr;
  copied_branch_ = branch;
  return copy(kBranchCopy);
}

float* RowOps::copy(int index) { return copies_.reserve<float>(3 * kCopyValues) + index * kCopyValues; }

void RowOps::note_write(const Tensor& tensor) { note_write(tensor.data, extent_of(tensor)); }

void RowOps::note_write(const void* data, uint64_t bytes) {
  if (gpu_.queue.take_back(*this)) issue();
  for (Tensor* copied : {&copied_stream_, &copied_branch_}) {
    if (overlaps(*copied, data, bytes)) *copied = {};
  }
}

}  // namespace gemlet::cuda
