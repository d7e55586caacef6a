#include "backend/cpu/tower_ops.h"

#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/tower_kernels.h"
#include "backend/grid_angles.h"

namespace gemlet::cpu {
namespace {

// The sum of term(i) for i < count, in eight running sums that the compiler can keep in vectors.
template <class Term>
float sum_terms(ptrdiff_t count, Term term) {
  std::array<float, 8> sums{};
  ptrdiff_t first = 0;
  for (; first + 8 <= count; first += 8) {
    for (int i = 0; i < 8; ++i) sums[i] += term(first + i);
  }
  for (; first < count; ++first) sums[0] += term(first);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// Element n pairs with n + pairs. `angles` holds their cosines and then their sines.
void turn_pairs(float* x, const float* angles, int pairs) {
  for (int n = 0; n < pairs; ++n) {
    const float u = x[n];
    const float w = x[pairs + n];
    x[n] = u * angles[n] - w * angles[pairs + n];
    x[pairs + n] = w * angles[n] + u * angles[pairs + n];
  }
}

}  // namespace

void CpuTowerOps::add(Tensor x, Tensor other) {
  for_each_row(x, [&](float* row, int index) { workers_.kernels.add_scaled(other.row(index), 1, x.cols, row); });
}

void CpuTowerOps::shift_and_scale(Tensor x, const float* shift, const float* scale) {
  for_each_row(x, [&](float* row, int /*index*/) {
    if (shift) workers_.kernels.add_scaled(shift, 1, x.cols, row);
    if (scale) std::transform(row, row + x.cols, scale, row, std::multiplies());
  });
}

void CpuTowerOps::layer_norm(Tensor x, LayerNorm norm) {
  for_each_row(x, [&](float* row, int /*index*/) {
    // Less its first value, a flat patch is exactly zero, and leaves no rounding error for the norm to magnify.
    const float origin = row[0];
    const float mean = sum_terms(x.cols, [&](ptrdiff_t i) { return row[i] - origin; }) / static_cast<float>(x.cols);
    std::transform(row, row + x.cols, row, [origin, mean](float value) { return value - origin - mean; });
    workers_.kernels.normalize(row, norm.norm.weight, norm.norm.epsilon, x.cols, row);
    if (norm.bias) workers_.kernels.add_scaled(norm.bias, 1, x.cols, row);
  });
}

void CpuTowerOps::rectify(Tensor x) {
  for_each_row(x, [&](float* row, int /*index*/) {
    std::transform(row, row + x.cols, row, [](float value) { return std::max(value, 0.0F); });
  });
}

void CpuTowerOps::gate(Gate function, Tensor x, Tensor factor) {
  const auto times = function == Gate::gelu ? workers_.kernels.gelu_times : workers_.kernels.towers->sigmoid_times;
  for_each_row(x, [&](float* row, int index) { times(row, factor.row(index), x.cols, row); });
}

void CpuTowerOps::add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) {
  for_each_row(grid.values, [&](float* row, int place) {
    workers_.kernels.add_scaled(by_x.row(place % grid.across), 1, by_x.cols, row);
    workers_.kernels.add_scaled(by_y.row(place / grid.across), 1, by_y.cols, row);
  });
}

void CpuTowerOps::turn(PlaceGrid grid, int head_dim, float base) {
  const int half = head_dim / 2;
  const int pairs = half / 2;
  const int positions = std::max(grid.across, grid.down());
  const Tensor angles{workspace_.reserve<float>(static_cast<size_t>(positions) * half), positions, half, half};
  fill_grid_angles(angles, base);
  for_each_row(grid.values, [&](float* row, int place) {
    for (float* head = row; head < row + grid.values.cols; head += head_dim) {
      turn_pairs(head, angles.row(place % grid.across), pairs);
      turn_pairs(head + half, angles.row(place / grid.across), pairs);
    }
  });
}

void CpuTowerOps::pool(PlaceGrid grid, int side, float scale, Tensor out) {
  const int across = grid.across / side;
  for_each_row(out, [&](float* row, int square) {
    std::fill_n(row, out.cols, 0.0F);
    for (int i = 0; i < side * side; ++i) {
      const float* place = grid.at(square % across * side + i % side, square / across * side + i / side);
      workers_.kernels.add_scaled(place, scale, out.cols, row);
    }
  });
}

void CpuTowerOps::gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) {
  const int across = divide_up(grid.across, 2);
  const int down = grid.down();
  const ptrdiff_t channels = grid.values.cols;
  for_each_row(out, [&](float* row, int index) {
    std::fill_n(row, out.cols, 0.0F);
    for (int tap = 0; tap < 9; ++tap) {
      const int x = (first_place + index) % across * 2 + tap % 3 - 1;
      const int y = (first_place + index) / across * 2 + tap / 3 - 1;
      if (x < 0 || x >= grid.across || y < 0 || y >= down) continue;
      const float* place = grid.at(x, y);
      for (ptrdiff_t c = 0; c < channels; ++c) row[channels_first ? 9 * c + tap : channels * tap + c] = place[c];
    }
  });
}

void CpuTowerOps::convolve_past(Tensor x, Tensor taps, Tensor out) {
  for_each_row(out, [&](float* row, int index) {
    std::fill_n(row, out.cols, 0.0F);
    for (int distance = std::min(index, taps.rows - 1); distance >= 0; --distance) {
      const float* tap = taps.row(taps.rows - 1 - distance);
      const float* earlier = x.row(index - distance);
      for (int i = 0; i < out.cols; ++i) row[i] += tap[i] * earlier[i];
    }
  });
}

void CpuTowerOps::attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim,
                                float cap) {
  workers_.for_each_row(queries.rows, queries.cols * by_distance.rows, [&](int row, int thread) {
    const std::span weights(workers_.scratch<float>(thread), std::min(row + 1, by_distance.rows));
    for (int first = 0; first < queries.cols; first += head_dim) {
      float* query = queries.row(row) + first;
      for (int distance = 0; distance < std::ssize(weights); ++distance) {
        const float* key = keys.row(row - distance) + first;
        const float* offset = by_distance.row(distance) + first;
        const float score = sum_terms(head_dim, [&](ptrdiff_t i) { return query[i] * (key[i] + offset[i]); });
        weights[distance] = cap * std::tanh(score / cap);
      }
      const float highest = std::ranges::max(weights);
      float total = 0;
      for (float& weight : weights) total += weight = std::exp(weight - highest);
      std::fill_n(query, head_dim, 0.0F);
      for (int distance = 0; distance < std::ssize(weights); ++distance) {
        workers_.kernels.add_scaled(values.row(row - distance) + first, weights[distance] / total, head_dim, query);
      }
    }
  });
}

}  // namespace gemlet::cpu
