// One block of keys of an online softmax. All the queries that share a KV head go through together: a few keys, or a
// strip of the values, are unpacked to floats that stay in the first-level cache, and every query takes them from
// there. A query's result does not depend on the others.
#pragma once

#include "backend/cpu/simd/float_rows.h"
#include "backend/kv_layout.h"

namespace gemlet::cpu::GEMLET_ISA::attention {

using Scores = float[kKeysPerBlock];
using Strip = float[kKeysPerBlock][kKvGroup];

constexpr int kLargestHead = 512;
constexpr int kTileQueries = kLanes == 8 ? 3 : 4;   // What the registers hold; AVX2 has only sixteen.
constexpr int kTileVectors = kLanes == 16 ? 2 : 4;  // Of a value. A head is a multiple of 32.

inline void to_cache_type(const float* x, int count, uint8_t* out) {
  for (ptrdiff_t i = 0; i < count; i += kLanes) store(out + 2 * i, to_f16(load<Floats>(x + i)));
}

template <int kBits>
GEMLET_INLINE void unpack_group(const uint8_t* group, float* out) {
  constexpr int kWords = 2 * kBits;
  const Words scale_and_offset = splat(load<uint32_t>(group + 4 * kWords));
  const auto scale = as<Floats>(scale_and_offset << 16);
  const auto offset = as<Floats>(scale_and_offset & 0xffff0000);
  Words words[kWords > kLanes ? kWords / kLanes : 1];
  if constexpr (kWords >= kLanes) {
    GEMLET_UNROLL for (int i = 0; i < kWords / kLanes; ++i) words[i] = load<Words>(group + 4 * kLanes * i);
  } else {
    words[0] = join_quads([&](int quad) GEMLET_INLINE_LAMBDA { return load<Words4>(group + 4 * (4 * quad % kWords)); });
  }
  GEMLET_UNROLL for (int first = 0; first < kKvGroup; first += kLanes) {
    const Words shifts = per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return (first + lane) / kWords * kBits; });
    const Words codes = words[first % kWords / kLanes] >> shifts & ((1 << kBits) - 1);
    store(out + first, fma(to_floats(codes), scale, offset));
  }
}

// The `count` values from `col` of a key or a value.
template <int kBits>
GEMLET_INLINE void unpack(const uint8_t* head, int col, int count, float* out) {
  if constexpr (kBits == 16) {
    for (int first = 0; first < count; first += 32) {
      GEMLET_UNROLL for (int i = 0; i < 32; i += kLanes) {
        store(out + first + i, float_rows::load_values<Encoding::f16>(head, col + first + i));
      }
    }
  } else {
    constexpr ptrdiff_t kGroupBytes = kv_group_bytes(kBits);
    const uint8_t* group = head + col / kKvGroup * kGroupBytes;
    for (int first = 0; first < count; first += kKvGroup, group += kGroupBytes) unpack_group<kBits>(group, out + first);
  }
}

// Fetches a block's worth of rows a little at each turn of an inner loop, so that memory and arithmetic overlap.
class Lookahead {
 public:
  GEMLET_INLINE Lookahead(const SoftmaxState& state, const KeyBlock& block, const uint8_t* first, int cols_per_turn)
      : next_(reinterpret_cast<uintptr_t>(first)) {
    const int tiles = (state.count + kTileQueries - 1) / kTileQueries;
    const int turns_per_key = (tiles * state.head_dim + cols_per_turn - 1) / cols_per_turn;
    step_ = lesser(64, (block.row_bytes + turns_per_key - 1) / turns_per_key);
  }

  GEMLET_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    next_ += step_;
  }

 private:
  uintptr_t next_;  // It runs past the end of the cache.
  uintptr_t step_;
};

template <int kValue>
struct Constant {
  static constexpr int kCount = kValue;
};

// Calls work(first query, Constant<queries>) for tiles that cover `count` queries, with no lone one if it can.
template <class Work>
GEMLET_INLINE void for_each_tile(int count, Work work) {
  int first = 0;
  for (; count - first >= kTileQueries && (count - first != 4 || kTileQueries == 4); first += kTileQueries) {
    work(first, Constant<kTileQueries>());
  }
  for (; count - first >= 2; first += 2) work(first, Constant<2>());
  if (first < count) work(first, Constant<1>());
}

// Some queries times four keys, which are the keys from `first` of the block.
template <int kQueries>
GEMLET_INLINE void score_tile(const float* queries, const float* keys, ptrdiff_t head_dim, Lookahead& lookahead,
                              Scores* scores, int first) {
  Floats sums[kQueries][4] = {};
  for (int col = 0; col < head_dim; col += kLanes) {
    lookahead.advance();
    Floats query[kQueries];
    GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) query[q] = load<Floats>(queries + q * head_dim + col);
    GEMLET_UNROLL for (int k = 0; k < 4; ++k) {
      auto key = load<Floats>(keys + k * kLargestHead + col);
      pin(key);
      GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][k] = fma(query[q], key, sums[q][k]);
    }
  }
  GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) store(scores[q] + first, sums_of(sums[q]));
}

template <int kBits>
void score(const SoftmaxState& state, const KeyBlock& block, Scores* scores) {
  const ptrdiff_t head_dim = state.head_dim;
  Lookahead values(state, block, block.values[0], 4 * kLanes);
  alignas(64) float keys[4 * kLargestHead];
  for (int first = 0; first < block.count; first += 4) {
    for (int k = 0; k < 4; ++k) {
      unpack<kBits>(block.keys[lesser(first + k, block.count - 1)], 0, state.head_dim, keys + k * kLargestHead);
    }
    for_each_tile(state.count, [&](int q, auto tile) GEMLET_INLINE_LAMBDA {
      score_tile<decltype(tile)::kCount>(state.queries + q * head_dim, keys, head_dim, values, scores + q, first);
    });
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
        ((key >= block.first_seen[query]) & (key < end)) ? load<Floats>(scores + i * kLanes) : splat(-__builtin_inff());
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

// Adds the columns from `col` of a strip's first `keys` rows to the sums of some queries.
template <int kQueries>
GEMLET_INLINE void add_tile(const Strip& strip, int keys, int col, const Scores* weights, const float* fades,
                            Lookahead& lookahead, float* weighted, ptrdiff_t head_dim) {
  Floats sums[kQueries][kTileVectors];
  const auto each_sum = [&](auto visit) GEMLET_INLINE_LAMBDA {
    GEMLET_UNROLL for (int i = 0; i < kQueries * kTileVectors; ++i) {
      const int q = i / kTileVectors;
      visit(sums[q][i % kTileVectors], weighted + q * head_dim + col + i % kTileVectors * kLanes, fades[q]);
    }
  };
  each_sum([](Floats& sum, const float* home, float fade) GEMLET_INLINE_LAMBDA { sum = load<Floats>(home) * fade; });
  for (int key = 0; key < keys; ++key) {
    lookahead.advance();
    Floats weight[kQueries];
    GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) weight[q] = splat(weights[q][key]);
    GEMLET_UNROLL for (int i = 0; i < kTileVectors; ++i) {
      auto value = load<Floats>(strip[key] + col + i * kLanes);
      pin(value);
      GEMLET_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][i] = fma(weight[q], value, sums[q][i]);
    }
  }
  each_sum([](const Floats& sum, float* home, float /*fade*/) GEMLET_INLINE_LAMBDA { store(home, sum); });
}

template <int kBits>
void add_values(const SoftmaxState& state, const KeyBlock& block, const Scores* weights, const float* fades) {
  const ptrdiff_t head_dim = state.head_dim;
  const int keys = block.count;
  Lookahead next_keys(state, block, block.next_keys, kTileVectors * kLanes);
  alignas(64) Strip strip;
  for (int first = 0; first < head_dim; first += kKvGroup) {
    const int width = kBits == 16 ? lesser(kKvGroup, state.head_dim - first) : kKvGroup;
    for (int key = 0; key < keys; ++key) unpack<kBits>(block.values[key], first, width, strip[key]);
    for_each_tile(state.count, [&](int q, auto tile) GEMLET_INLINE_LAMBDA {
      for (int col = 0; col < width; col += kTileVectors * kLanes) {
        add_tile<decltype(tile)::kCount>(strip, keys, col, weights + q, fades + q, next_keys,
                                         state.weighted + q * head_dim + first, head_dim);
      }
    });
  }
}

template <int kBits>
void attend_with(const SoftmaxState& state, const KeyBlock& block) {
  alignas(64) Scores scores[kMaxQueries];
  float fades[kMaxQueries];
  score<kBits>(state, block, scores);
  for (int query = 0; query < state.count; ++query) fades[query] = weigh(state, block, query, scores[query]);
  add_values<kBits>(state, block, scores, fades);
}

inline void attend(const SoftmaxState& state, const KeyBlock& block) {
  (block.bits == 16 ? attend_with<16> : block.bits == 8 ? attend_with<8> : attend_with<4>)(state, block);
}

}  // namespace gemlet::cpu::GEMLET_ISA::attention
