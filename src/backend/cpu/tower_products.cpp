// The two ops in which a tower spends nearly all of its time.
#include "backend/cpu/tower_kernels.h"
#include "backend/cpu/tower_ops.h"
#include "backend/cpu/weights.h"

namespace gemlet::cpu {
namespace {

constexpr int kValuesAtOnce = 8;  // Of a head: the columns that one task turns into rows.
static_assert(sizeof(float) * kValuesAtOnce * TowerOps::kMaxPatches <= Workers::kThreadScratchBytes);
static_assert(sizeof(float) * TowerOps::kMaxPatches <= kAttendScratchBytes);  // The plain kernel's scores.

// As many as keep their int16 weights in half of a second-level cache of 512 KiB.
int outputs_per_task(int cols) { return std::clamp(round_down(128 * 1024 / cols, 32), 32, 128); }

// Rows are divided only to keep many threads busy, since each part decodes the weights again.
int rows_per_task(int rows, int output_tasks, int threads) {
  constexpr int kFewest = 96;
  return round_up(divide_up(rows, divide_up(4 * threads, output_tasks)), kFewest);
}

// Where one head's packed keys and values lie.
struct PackedHeadLayout {
  PackedHeadLayout(const TowerKernels& kernels, int patches, int head_dim)
      : key_bytes(kernels.packed_bytes(head_dim)),
        value_bytes(kernels.packed_bytes(patches)),
        values_offset(key_bytes * patches),
        bytes(values_offset + value_bytes * head_dim) {}

  size_t key_bytes;
  size_t value_bytes;
  size_t values_offset;
  size_t bytes;
};

}  // namespace

uint64_t CpuTowerOps::workspace_bytes(const TowerSize& size) const {
  const TowerKernels& kernels = *workers_.kernels.towers;
  const size_t inputs = kernels.packed_bytes(size.linear_cols) * size.linear_rows;
  const size_t heads = PackedHeadLayout(kernels, size.patches, size.head_dim).bytes * size.heads;
  const size_t per_thread = std::max({kernels.scratch_bytes(size.linear_cols, 32), kernels.scratch_bytes(1024, 160),
                                      kAttendScratchBytes, sizeof(float) * kValuesAtOnce * size.patches});
  return with_page_tables(std::max(inputs, heads) + per_thread * workers_.pool.size());
}

void CpuTowerOps::linear(const Input& in, const Linear& linear, Tensor out) {
  const TowerKernels& kernels = *workers_.kernels.towers;
  const int cols = in.x.cols;
  const size_t row_bytes = kernels.packed_bytes(cols);
  auto* packed = workspace_.reserve<uint8_t>(row_bytes * out.rows);
  workers_.for_each_row(out.rows, cols, [&](int row, int thread) {
    const float* values = in.x.row(row);
    auto* changed = workers_.scratch<float>(thread);
    if (in.norm) {
      workers_.kernels.normalize(values, in.norm->weight, in.norm->epsilon, cols, changed);
      values = changed;
    }
    if (const Bounds bounds = linear.input; bounds != Bounds{}) {
      std::transform(values, values + cols, changed,
                     [bounds](float value) { return std::min(std::max(value, bounds.least), bounds.most); });
      values = changed;
    }
    kernels.pack(values, cols, packed + row_bytes * row);
  });

  const Matrix& weight = static_cast<const MappedMatrix&>(*linear.weight).matrix;
  const int outputs = outputs_per_task(cols);
  const int output_tasks = divide_up(out.cols, outputs);
  const int rows = rows_per_task(out.rows, output_tasks, workers_.pool.size());
  workers_.pool.for_each(output_tasks * divide_up(out.rows, rows), [&](int task, int thread) {
    const int row = task / output_tasks * rows;
    const int first = task % output_tasks * outputs;
    kernels.multiply({.in = {packed + row_bytes * row, std::min(rows, out.rows - row), cols},
                      .weight = &weight,
                      .first = first,
                      .count = std::min(outputs, out.cols - first),
                      .least = linear.output.least,
                      .most = linear.output.most,
                      .out = out.row(row) + first,
                      .stride = out.stride},
                     workers_.scratch<uint8_t>(thread));
  });
}

void CpuTowerOps::attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) {
  const TowerKernels& kernels = *workers_.kernels.towers;
  const int patches = keys.rows;
  const int heads = keys.cols / head_dim;
  const PackedHeadLayout layout(kernels, patches, head_dim);
  auto* packed = workspace_.reserve<uint8_t>(layout.bytes * heads);

  for_each_row(keys, [&](const float* key, int patch) {
    for (ptrdiff_t head = 0; head < heads; ++head) {
      kernels.pack(key + head * head_dim, head_dim, packed + layout.bytes * head + layout.key_bytes * patch);
    }
  });
  workers_.pool.for_each(values.cols / kValuesAtOnce, [&](int task, int thread) {
    const int first = task * kValuesAtOnce;
    const Tensor turned{workers_.scratch<float>(thread), kValuesAtOnce, patches, patches};
    for (int patch = 0; patch < patches; ++patch) {
      for (int i = 0; i < kValuesAtOnce; ++i) turned.row(i)[patch] = values.row(patch)[first + i];
    }
    uint8_t* head_values = packed + layout.bytes * (first / head_dim) + layout.values_offset;
    for (int i = 0; i < kValuesAtOnce; ++i) {
      kernels.pack(turned.row(i), patches, head_values + layout.value_bytes * (first % head_dim + i));
    }
  });

  const int calls_per_head = divide_up(queries.rows, kQueriesPerCall);
  workers_.pool.for_each(heads * calls_per_head, [&](int task, int thread) {
    const ptrdiff_t head = task / calls_per_head;
    const int first = task % calls_per_head * kQueriesPerCall;
    const uint8_t* own = packed + layout.bytes * head;
    kernels.attend({.queries = queries.row(first) + head * head_dim,
                    .stride = queries.stride,
                    .count = std::min(kQueriesPerCall, queries.rows - first),
                    .keys = {own, patches, head_dim},
                    .values = {own + layout.values_offset, head_dim, patches}},
                   workers_.scratch<uint8_t>(thread));
  });
}

}  // namespace gemlet::cpu
