#include "backend/cpu/products.h"

#include <cmath>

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

// How many weights a task should take when there are few rows. Each task costs something to start, and at the end a
// thread waits for half of another's last task. The square root makes the two losses equal.
double weights_per_task(std::span<const Product> products, int threads) {
  constexpr double kCostOfStarting = 10000;  // In weights that could be multiplied meanwhile.
  double weights = 0;
  for (const Product& product : products) weights += (product.up ? 2.0 : 1.0) * product.in.x.cols * product.out.cols;
  return std::sqrt(2 * kCostOfStarting * weights / threads);
}

}  // namespace

void Products::run(std::span<const Product> products) {
  prepared_.clear();
  prepared_bytes_ = 0;
  prepared_rows_ = 0;
  jobs_.clear();
  int tasks = 0;
  const double task_weights = weights_per_task(products, workers_.pool.size());
  for (const Product& product : products) {
    assert(product.out.rows <= kMaxRows);
    const Job& job = jobs_.emplace_back(plan_job(product, tasks, task_weights));
    tasks += divide_up(job.sides[0].outputs.count, job.outputs_per_task);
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

Products::Job Products::plan_job(const Product& product, int first_task, double task_weights) {
  const Side gate = plan_side(product, *product.weight);
  const Side up = product.up ? plan_side(product, *product.up) : gate;
  const bool in_streams = gate.kernel.multiply_streams && gate.weight->format == up.weight->format;
  Job job{.product = &product,
          .side_count = in_streams ? gate.kernel.streams(product.out.rows) : 2,
          .in_streams = in_streams,
          .first_task = first_task};
  job.outputs_per_task = std::min(gate.kernel.outputs_per_call, up.kernel.outputs_per_call) * 2 / job.side_count;

  const int sides_per_part = product.up ? 2 : 1;
  const int length = round_up(divide_up(product.out.cols, job.side_count / sides_per_part), job.outputs_per_task);
  for (int i = 0; i < job.side_count; ++i) {
    const int first = std::min(i / sides_per_part * length, product.out.cols);
    job.sides[i] = i % 2 == 0 ? gate : up;
    job.sides[i].outputs = {first, std::min(length, product.out.cols - first)};
  }
  if (in_streams) {
    constexpr double kLargestFactor = 16;  // Bounds how long the others wait for a thread that has stalled.
    const double factor = task_weights / product.in.x.cols / job.side_count / job.outputs_per_task;
    job.outputs_per_task *= static_cast<int>(std::clamp(std::round(factor), 1.0, kLargestFactor));
  }
  return job;
}

Products::Side Products::plan_side(const Product& product, const Matrix& weight) {
  const ProductKernel kernel = product.of_encoder
                                   ? workers_.kernels.encoder_product(weight.format)
                                   : workers_.kernels.product(weight.format, product.out.rows > kMaxDecodeRows);
  auto prepared = std::ranges::find_if(prepared_, [&](const Prepared& earlier) {
    return earlier.prepare == kernel.prepare && same_input(*earlier.product, product);
  });
  if (prepared == prepared_.end()) {
    prepared = prepared_.insert(prepared, {&product, kernel.prepare, prepared_bytes_, prepared_rows_});
    prepared_bytes_ += round_up(kernel.prepared_bytes(product.out.rows, weight.cols), 64);
    prepared_rows_ += product.out.rows;
  }
  return {&weight, kernel, prepared->offset};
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
  std::array<Outputs, kMaxStreams> outputs{};
  auto* own = reinterpret_cast<float*>(scratch + kMultiplyScratchBytes);
  for (int i = 0; i < job.side_count; ++i) {
    const Side& side = job.sides[i];
    const int first = side.outputs.first + skipped;
    const int count = std::clamp(side.outputs.end() - first, 0, job.outputs_per_task);
    outputs[i] = product.up ? Outputs{side.weight, first, count, own, count}
                            : Outputs{side.weight, first, count, product.out.data + first, product.out.stride};
    own += static_cast<ptrdiff_t>(rows) * count;
  }

  if (job.in_streams && outputs[0].count == outputs[job.side_count - 1].count) {
    job.sides[0].kernel.multiply_streams(outputs.data(), memory_ + job.sides[0].prepared_offset, rows, scratch);
  } else {
    for (int i = 0; i < job.side_count && outputs[i].count > 0; ++i) {
      job.sides[i].kernel.multiply(outputs[i], memory_ + job.sides[i].prepared_offset, rows, scratch);
    }
  }

  for (int i = 0; product.up && i < job.side_count; i += 2) {
    const Outputs& gate = outputs[i];
    for (int row = 0; row < rows && gate.count > 0; ++row) {
      const ptrdiff_t first = ptrdiff_t{row} * gate.count;
      workers_.kernels.gelu_times(gate.out + first, outputs[i + 1].out + first, gate.count,
                                  product.out.row(row) + gate.first);
    }
  }
}

}  // namespace gemlet::cpu
