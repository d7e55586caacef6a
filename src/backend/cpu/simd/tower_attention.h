// Attention among all the patches of a picture, a run of keys at a time. Each query has a lane, so the softmax never
// looks across lanes, and its weights come out as the very panel that the values are to be multiplied with.
#pragma once

#include "backend/cpu/simd/short_rows.h"

namespace gemlet::cpu::GEMLET_ISA::tower_attention {

using namespace short_rows;

// A panel of queries, part of the way through the keys. Their result is `weighted / total`.
struct Queries {
  PanelRun panel;
  Floats highest[2];
  Floats total[2];
  Floats weighted[kRun + kTileRows][2];
};

// What one panel of queries makes of one run of keys.
struct Shares {
  Floats scores[kRun + kTileRows][2];
  PanelRun panel;
  Floats decay[2];  // What the earlier keys' weights shrink by.
};

inline void begin(const PackedHead& head, int first, Queries& queries, uint8_t* packed) {
  const int head_dim = head.keys.cols;
  const int count = lesser(kPanelRows, head.count - first);
  for (int i = 0; i < count; ++i) {
    pack(head.queries + (first + i) * head.stride, head_dim, packed + i * packed_bytes(head_dim));
  }
  make_panel({packed, count, head_dim}, &queries.panel);
  queries.highest[0] = queries.highest[1] = splat(-1e30F);
  queries.total[0] = queries.total[1] = Floats{};
  __builtin_memset(queries.weighted, 0, sizeof queries.weighted[0] * (head_dim + kTileRows));
}

// e^x for x <= 0, to one part in 200,000, and never so small that its square is subnormal.
GEMLET_INLINE Floats rough_exp(Floats x) {
  const Floats power = greater(splat(-50.0F), x * 1.44269504F);
  const Floats shifted = power + 0x1.8p23F;
  const Floats fraction = power - (shifted - 0x1.8p23F);
  Floats series = splat(0.00958285F);
  constexpr float kFit[] = {0.05590643F, 0.24024099F, 0.69312419F, 1.0F};
  GEMLET_UNROLL for (const float coefficient : kFit) series = fma(series, fraction, splat(coefficient));
  return as<Floats>(as<Words>(series) + (as<Words>(shifted) << 23));
}

// Turns the scores of `count` keys, none of them above `highest`, into one half of a panel of weights.
GEMLET_INLINE void weigh(int count, int side, Floats highest, Queries& queries, Shares& shares) {
  Floats sum{};
  Floats squares{};
  for (int key = 0; key < count; ++key) {
    const Floats weight = shares.scores[key][side] = rough_exp(shares.scores[key][side] - highest);
    sum += weight;
    squares += weight * weight;
  }
  shares.decay[side] = rough_exp(queries.highest[side] - highest);
  queries.highest[side] = highest;
  queries.total[side] = fma(queries.total[side], shares.decay[side], sum);

  Floats scale{};
  for (int lane = 0; lane < kLanes; ++lane) scale[lane] = __builtin_sqrtf(squares[lane]) / 32760;
  shares.panel.scales[side] = scale;
  const Floats factor = 1 / scale;
  for (int key = 0; key < count; key += 2) {  // Whatever lies past the last key meets the values' zeros.
    shares.panel.pairs[key / 2][side] =
        (rounded(shares.scores[key][side], factor) & 0xffff) | rounded(shares.scores[key + 1][side], factor) << 16;
  }
}

inline void see_run(const PackedHead& head, int run, Queries& queries, Shares& shares) {
  const int count = lesser(kRun, head.keys.rows - run * kRun);
  Floats highest[2] = {queries.highest[0], queries.highest[1]};
  const PackedRows keys{head.keys.data + packed_bytes(head.keys.cols) * run * kRun, count, head.keys.cols};
  for (int key = 0; key < count; key += kTileRows) {
    Tile(keys, key).multiply(0, queries.panel,
                             [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
                               highest[side] = greater(highest[side], shares.scores[key + r][side] = products * scale);
                             });
  }
  for (int side = 0; side < 2; ++side) weigh(count, side, highest[side], queries, shares);
  for (int i = 0; i < head.values.rows; i += kTileRows) {
    Tile(head.values, i)
        .multiply(run, shares.panel, [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
          Floats& weighted = queries.weighted[i + r][side];
          weighted = fma(products, scale, weighted * shares.decay[side]);
        });
  }
}

inline void finish(const PackedHead& head, int first, const Queries& queries) {
  for (int i = 0; i < head.values.rows; ++i) {
    const Floats results[2] = {queries.weighted[i][0] / queries.total[0], queries.weighted[i][1] / queries.total[1]};
    for (int lane = 0; lane < lesser(kPanelRows, head.count - first); ++lane) {
      head.queries[(first + lane) * head.stride + i] = results[lane / kLanes][lane % kLanes];
    }
  }
}

struct Scratch {
  Queries queries[kQueriesPerCall / kPanelRows];
  Shares shares;
};

inline void attend(const PackedHead& head, uint8_t* scratch_memory) {
  auto& scratch = *reinterpret_cast<Scratch*>(scratch_memory);
  const int panels = (head.count + kPanelRows - 1) / kPanelRows;
  for (int i = 0; i < panels; ++i) {
    begin(head, i * kPanelRows, scratch.queries[i], reinterpret_cast<uint8_t*>(&scratch.shares));
  }
  for (int run = 0; run < runs_in(head.keys.rows); ++run) {
    for (int i = 0; i < panels; ++i) see_run(head, run, scratch.queries[i], scratch.shares);
  }
  for (int i = 0; i < panels; ++i) finish(head, i * kPanelRows, scratch.queries[i]);
}

}  // namespace gemlet::cpu::GEMLET_ISA::tower_attention
