// A prompt's attention in int16, with a lane for each query as in tower_attention.h. A block of keys and values is
// rounded once for several panels of queries. Each key and each value has a scale of its own, so a query's result does
// not depend on the other queries, or on a key that it does not see.
#pragma once

#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/tower_attention.h"

namespace gemlet::cpu::GEMLET_ISA::prompt_attention {

using namespace tower_attention;

constexpr int kTileCols = kIsWide ? 8 : 4;  // Of the values. With two vectors of queries, what the registers hold.

// A column of a block's values is then at most 2^16 long as a vector, so its product with the weights fits 31 bits.
constexpr float kLargestValue = 8191;
static_assert(kKeysPerBlock == 64);

struct Block {
  Words values[kLargestHead / kLanes][kKeysPerBlock / 2];  // In each lane, one column of two values.
  float value_scales[kKeysPerBlock];
  alignas(64) uint8_t keys[kKeysPerBlock * (2 * kLargestHead + 32)];  // As `pack` leaves them.
};

struct Scratch {
  Block block;
  Shares shares;
  Queries queries[kMaxPromptQueries / kPanelRows];
};
static_assert(sizeof(Scratch) <= kPromptScratchBytes);

// Returns the scale, through which a NaN reaches the result.
GEMLET_INLINE float scale_of(const float* value, int head_dim) {
  Ints magnitudes{};
  for (int col = 0; col < head_dim; col += kLanes)
    magnitudes = greater(magnitudes, load<Ints>(value + col) & 0x7fffffff);
  return as<float>(max_of(magnitudes)) * (1 / kLargestValue) + 1e-12F;
}

template <int kBits>
void round_block(const KeyBlock& block, int head_dim, Block& out) {
  alignas(64) float two[2][kLargestHead];
  for (int key = 0; key < block.count; ++key) {
    attention::unpack<kBits>(block.keys[key], 0, head_dim, two[0]);
    pack(two[0], head_dim, out.keys + key * packed_bytes(head_dim));
  }
  for (int key = 0; key < block.count; key += 2) {
    Floats factors[2];
    GEMLET_UNROLL for (int i = 0; i < 2; ++i) {
      attention::unpack<kBits>(block.values[lesser(key + i, block.count - 1)], 0, head_dim, two[i]);
      out.value_scales[key + i] = scale_of(two[i], head_dim);
      factors[i] = splat(1 / out.value_scales[key + i]);
    }
    for (int col = 0; col < head_dim; col += kLanes) {
      out.values[col / kLanes][key / 2] = (rounded(load<Floats>(two[0] + col), factors[0]) & 0xffff) |
                                          rounded(load<Floats>(two[1] + col), factors[1]) << 16;
    }
  }
}

// Turns the scores into one half of a panel of weights, each times its value's scale. The queries see [first, end).
GEMLET_INLINE void weigh(Stretch keys, Ints first, Ints end, const float* value_scales, int side, Queries& queries,
                         Shares& shares) {
  const auto is_seen = [&](int key) GEMLET_INLINE_LAMBDA { return (first <= key) & (key < end); };
  Floats highest = queries.highest[side];
  for (int key = keys.first; key < keys.end; ++key) {
    highest = is_seen(key) ? greater(highest, shares.scores[key][side]) : highest;
  }
  Floats sum{};
  Floats squares = splat(1e-36F);
  for (int key = keys.first; key < keys.end; ++key) {
    const Floats weight = rough_exp(shares.scores[key][side] - highest);
    const Floats scaled = shares.scores[key][side] = only_where(is_seen(key), weight * value_scales[key]);
    sum += only_where(is_seen(key), weight);
    squares = fma(scaled, scaled, squares);
  }
  round_weights(keys, side, highest, sum, squares, queries, shares);
}

GEMLET_INLINE void add_values(const Block& block, Stretch keys, int head_dim, const Shares& shares, Queries& queries) {
  for (int col = 0; col < head_dim; col += kTileCols) {
    const auto* values = reinterpret_cast<const uint8_t*>(block.values[col / kLanes]) + 4 * (col % kLanes);
    PairDot dots[kTileCols][2];
    ptrdiff_t pair = keys.first / 2;
    do {
      Words left = shares.panel.pairs[pair][0];
      Words right = shares.panel.pairs[pair][1];
      pin(left);
      pin(right);
      GEMLET_UNROLL for (int i = 0; i < kTileCols; ++i) {
        const Words two = splat(load<uint32_t>(values + sizeof(Words) * pair + 4 * i));
        dots[i][0].add(left, two);
        dots[i][1].add(right, two);
      }
    } while (2 * ++pair < keys.end);
    GEMLET_UNROLL for (int i = 0; i < 2 * kTileCols; ++i) {
      Floats& weighted = queries.weighted[col + i / 2][i % 2];
      weighted = fma(dots[i / 2][i % 2].total(), shares.panel.scales[i % 2], weighted * shares.decay[i % 2]);
    }
  }
}

GEMLET_INLINE QueryRows panel_of(const PromptQueries& all, int first) {
  return {all.rows + ptrdiff_t{first} * all.head_dim, all.head_dim, lesser(kPanelRows, all.count - first),
          all.head_dim};
}

inline void begin(const PromptQueries& all) {
  auto& scratch = *reinterpret_cast<Scratch*>(all.scratch);
  for (int first = 0; first < all.count; first += kPanelRows) {
    tower_attention::begin(panel_of(all, first), scratch.queries[first / kPanelRows],
                           reinterpret_cast<uint8_t*>(&scratch.shares));
  }
}

inline void attend(const PromptQueries& all, const KeyBlock& block) {
  auto& scratch = *reinterpret_cast<Scratch*>(all.scratch);
  (block.bits == 16  ? round_block<16>
   : block.bits == 8 ? round_block<8>
                     : round_block<4>)(block, all.head_dim, scratch.block);
  for (int first = 0; first < all.count; first += kPanelRows) {
    // Lanes past the last query repeat it.
    const auto bounds = [&](const int* of_queries, int side) GEMLET_INLINE_LAMBDA {
      if (first + kPanelRows <= all.count) return load<Ints>(of_queries + first + side * kLanes);
      return as<Ints>(
          per_lane([&](int lane) { return of_queries[lesser(first + side * kLanes + lane, all.count - 1)]; }));
    };
    const Ints firsts[2] = {bounds(block.first_seen, 0), bounds(block.first_seen, 1)};
    const Ints ends[2] = {bounds(block.end_seen, 0), bounds(block.end_seen, 1)};
    const Stretch keys{greater(0, -max_of(-lesser(firsts[0], firsts[1]))) / 2 * 2,
                       lesser(block.count, max_of(greater(ends[0], ends[1])))};
    if (keys.first >= keys.end) continue;

    Queries& queries = scratch.queries[first / kPanelRows];
    Floats of_all_keys[2] = {};
    score({scratch.block.keys, block.count, all.head_dim}, keys, queries, scratch.shares, of_all_keys);
    for (int side = 0; side < 2; ++side) {
      weigh(keys, firsts[side], ends[side], scratch.block.value_scales, side, queries, scratch.shares);
    }
    add_values(scratch.block, keys, all.head_dim, scratch.shares, queries);
  }
}

inline void finish(const PromptQueries& all) {
  const auto& scratch = *reinterpret_cast<const Scratch*>(all.scratch);
  for (int first = 0; first < all.count; first += kPanelRows) {
    tower_attention::finish(panel_of(all, first), scratch.queries[first / kPanelRows]);
  }
}

}  // namespace gemlet::cpu::GEMLET_ISA::prompt_attention
