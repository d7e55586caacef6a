// One block of keys of an online softmax, on a 16-bit cache. All the queries that share a KV head go through together,
// so the block is read from memory once.
#pragma once

#include "backend/cpu/simd/float_rows.h"

namespace gemlet::cpu::GEMLET_ISA::attention {

using Scores = float[kKeysPerBlock];

inline void to_cache_type(const float* x, int count, uint8_t* out) {
  for (ptrdiff_t i = 0; i < count; i += kLanes) store(out + 2 * i, to_f16(load<Floats>(x + i)));
}

inline void score(const SoftmaxState& state, const KeyBlock& block, Scores* scores) {
  const int row_bytes = 2 * state.head_dim;
  for (int first = 0; first < block.count; first += 4) {
    const uint8_t* keys[4];
    for (int i = 0; i < 4; ++i) {
      const int key = lesser(first + i, block.count - 1);
      keys[i] = block.keys[key];
      // The values will be read column by column, which no hardware prefetcher follows.
      for (int line = 0; line < row_bytes; line += 64) __builtin_prefetch(block.values[key] + line, 0, 2);
    }
    float_rows::dot_rows<Encoding::f16>(state.queries, state.head_dim, state.count, keys, state.head_dim, 8 * row_bytes,
                                        [&](int query, Floats4 results) { store(scores[query] + first, results); });
  }
}

// Turns one query's scores into weights. Returns the factor by which what it has summed so far must shrink.
inline float weigh(const SoftmaxState& state, const KeyBlock& block, int query, Scores& scores) {
  const int end = lesser(block.count, block.end_seen[query]);
  Floats seen[kKeysPerBlock / kLanes];
  Floats highest = splat(state.highest[query]);
  for (int i = 0; i * kLanes < block.count; ++i) {
    const Ints key = lane_numbers() + i * kLanes;
    seen[i] =
        (key >= block.first_seen[query]) & (key < end) ? load<Floats>(scores + i * kLanes) : splat(-__builtin_inff());
    highest = greater(highest, seen[i]);
  }
  const float new_highest = max_of(highest);
  Floats total{};
  for (int i = 0; i * kLanes < block.count; ++i) {
    const Floats weights = exp(seen[i] - new_highest);
    store(scores + i * kLanes, weights);
    total += weights;
  }
  const float fade = exp(splat(state.highest[query] - new_highest))[0];
  state.highest[query] = new_highest;
  state.total[query] = state.total[query] * fade + sum_of(total);
  return fade;
}

template <int kQueries>
void add_values(const KeyBlock& block, const Scores* weights, const float* fades, ptrdiff_t head_dim, float* weighted) {
  for (int col = 0; col < head_dim; col += 2 * kLanes) {
    Floats sums[kQueries][2];
    GEMLET_UNROLL for (int i = 0; i < 2 * kQueries; ++i) {
      sums[i / 2][i % 2] = load<Floats>(weighted + i / 2 * head_dim + col + i % 2 * kLanes) * fades[i / 2];
    }
    for (int key = 0; key < block.count; ++key) {
      const Floats left = float_rows::load_values<Encoding::f16>(block.values[key], col);
      const Floats right = float_rows::load_values<Encoding::f16>(block.values[key], col + kLanes);
      GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) {
        sums[q][0] = fma(splat(weights[q][key]), left, sums[q][0]);
        sums[q][1] = fma(splat(weights[q][key]), right, sums[q][1]);
      }
    }
    GEMLET_UNROLL for (int i = 0; i < 2 * kQueries; ++i) {
      store(weighted + i / 2 * head_dim + col + i % 2 * kLanes, sums[i / 2][i % 2]);
    }
  }
}

inline void attend(const SoftmaxState& state, const KeyBlock& block) {
  alignas(64) Scores scores[kMaxQueries];
  float fades[kMaxQueries];
  score(state, block, scores);
  for (int query = 0; query < state.count; ++query) fades[query] = weigh(state, block, query, scores[query]);
  for (int query = 0; query < state.count;) {
    const int group = state.count - query >= 4 ? 4 : lesser(state.count - query, 2);
    const auto add = group == 4 ? add_values<4> : group == 2 ? add_values<2> : add_values<1>;
    add(block, scores + query, fades + query, state.head_dim, state.weighted + query * state.head_dim);
    query += group;
  }
}

}  // namespace gemlet::cpu::GEMLET_ISA::attention
