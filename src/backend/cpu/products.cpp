#include "backend/cpu/products.h"

namespace gemlet::cpu {
namespace {

bool same_input(const Product& a, const Product& b) {
  return a.in.x.data == b.in.x.data && a.out.rows == b.out.rows && a.in.norm == b.in.norm &&
         (a.picks && b.picks ? std::equal(a.picks, a.picks + a.out.rows, b.picks) : a.picks == b.picks);
}

// The item, of some that each have a run of tasks, to which `task` belongs.
template <class Item>
const Item& owner_of(const std::vector<Item>& items, int task) {
  return *(std::ranges::upper_bound(items, task, {}, &Item::first_task) - 1);
}

}  // namespace

void Products::run(std::span<const Product> products) {
  prepared_.clear();
  prepared_bytes_ = 0;
  prepared_rows_ = 0;
  jobs_.clear();
  int tasks = 0;
  for (const Product& product : products) {
    assert(product.out.rows <= kMaxRows);
    Side first = plan_side(product, *product.weight);
    Side second = product.up ? plan_side(product, *product.up) : first;
    const int outputs_per_task = std::min(first.kernel.outputs_per_call, second.kernel.outputs_per_call);
    if (!product.up) {
      first.outputs.count = std::min(product.out.cols, round_up(divide_up(product.out.cols, 2), outputs_per_task));
      second.outputs = {first.outputs.count, product.out.cols - first.outputs.count};
    }
    jobs_.push_back({&product, {first, second}, outputs_per_task, tasks});
    tasks += divide_up(first.outputs.count, outputs_per_task);
  }
  memory_ = workspace_.reserve<uint8_t>(prepared_bytes_);

  workers_.for_each_row(prepared_rows_, products.front().in.x.cols, [&](int task, int thread) {
    const Prepared& prepared = owner_of(prepared_, task);
    prepare_row(prepared, task - prepared.first_task, thread);
  });
  workers_.pool.for_each(tasks, [&](int task, int thread) {
    const Job& job = owner_of(jobs_, task);
    multiply(job, (task - job.first_task) * job.outputs_per_task, thread);
  });
}

Products::Side Products::plan_side(const Product& product, const Matrix& weight) {
  const ProductKernel kernel = workers_.kernels.product(weight.format, product.out.rows > kMaxDecodeRows);
  auto prepared = std::ranges::find_if(prepared_, [&](const Prepared& earlier) {
    return earlier.prepare == kernel.prepare && same_input(*earlier.product, product);
  });
  if (prepared == prepared_.end()) {
    prepared = prepared_.insert(prepared, {&product, kernel.prepare, prepared_bytes_, prepared_rows_});
    prepared_bytes_ += round_up(kernel.prepared_bytes(product.out.rows, weight.cols), 64);
    prepared_rows_ += product.out.rows;
  }
  return {&weight, kernel, prepared->offset, {0, product.out.cols}};
}

void Products::prepare_row(const Prepared& prepared, int row, int thread) const {
  const Product& product = *prepared.product;
  const Input& in = product.in;
  const float* values = in.x.row(product.picks ? product.picks[row] : row);
  if (in.norm) {
    auto* normed = workers_.scratch<float>(thread);
    workers_.kernels.normalize(values, in.norm->weight, in.norm->epsilon, in.x.cols, normed);
    values = normed;
  }
  prepared.prepare(values, row, in.x.cols, memory_ + prepared.offset);
}

void Products::multiply(const Job& job, int skipped, int thread) const {
  const Product& product = *job.product;
  const int rows = product.out.rows;
  auto* scratch = workers_.scratch<uint8_t>(thread);

  // The two halves of a gated product meet while they are in cache, and only the result goes to memory.
  std::array<Outputs, 2> outputs{};
  for (ptrdiff_t i = 0; i < 2; ++i) {
    const Side& side = job.sides[i];
    const int first = side.outputs.first + skipped;
    const int count = std::clamp(side.outputs.end() - first, 0, job.outputs_per_task);
    float* own = reinterpret_cast<float*>(scratch + kMultiplyScratchBytes) + i * rows * count;
    outputs[i] = product.up ? Outputs{side.weight, first, count, own, count}
                            : Outputs{side.weight, first, count, product.out.data + first, product.out.stride};
  }

  const auto& [left, right] = job.sides;
  if (left.kernel.multiply_two && outputs[0].count == outputs[1].count && left.weight->format == right.weight->format) {
    left.kernel.multiply_two(outputs.data(), memory_ + left.prepared_offset, rows, scratch);
  } else {
    left.kernel.multiply(outputs[0], memory_ + left.prepared_offset, rows, scratch);
    if (outputs[1].count > 0) right.kernel.multiply(outputs[1], memory_ + right.prepared_offset, rows, scratch);
  }

  if (!product.up) return;
  const int count = outputs[0].count;
  workers_.kernels.gelu_times(outputs[0].out, outputs[1].out, rows * count, outputs[0].out);
  for (int row = 0; row < rows; ++row) {
    std::copy_n(outputs[0].out + static_cast<ptrdiff_t>(row) * count, count, product.out.row(row) + skipped);
  }
}

}  // namespace gemlet::cpu
