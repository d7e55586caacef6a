// Attention among the patches of a picture or the tokens of a two-way model, a run of keys at a time. Each query has a
// lane, so the softmax never looks across lanes, and its weights come out as the very panel that the values are to be
// multiplied with.
#pragma once

#include "backend/cpu/simd/short_rows.h"

namespace gemlet::cpu::GEMLET_ISA::tower_attention {

using namespace short_rows;

constexpr int kLargestHead = 512;

// Some keys of a run, by their numbers in it: [first, end), where `first` is even.
struct Stretch {
  int first;
  int end;
};

// A panel of queries, part of the way through the keys. Their result is `weighted / total`.
struct Queries {
  PanelRun panel[kLargestHead / kRun];
  Floats highest[2];
  Floats total[2];
  Floats weighted[kLargestHead + kTileRows][2];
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
  make_panel({packed, count, head_dim}, queries.panel);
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

// Turns the scores of some keys, none of them above `highest`, into one half of a panel of weights.
GEMLET_INLINE void weigh(Stretch keys, int side, Floats highest, Queries& queries, Shares& shares) {
  Floats sum{};
  Floats squares{};
  for (int key = keys.first; key < keys.end; ++key) {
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
  shares.scores[keys.end][side] = Floats{};
  for (int key = keys.first; key < keys.end; key += 2) {
    shares.panel.pairs[key / 2][side] =
        (rounded(shares.scores[key][side], factor) & 0xffff) | rounded(shares.scores[key + 1][side], factor) << 16;
  }
}

// Sets the scores of some keys of a run, and raises `highest` to them. A wide head has a second run of columns.
GEMLET_INLINE void score(const PackedRows& run_keys, Stretch keys, const Queries& queries, Shares& shares,
                         Floats (&highest)[2]) {
  for (int key = keys.first; key < keys.end; key += kTileRows) {
    const Tile tile({run_keys.data, keys.end, run_keys.cols}, key);
    if (run_keys.cols <= kRun) {
      tile.multiply(0, queries.panel[0], [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
        highest[side] = greater(highest[side], shares.scores[key + r][side] = products * scale);
      });
      continue;
    }
    tile.multiply(0, queries.panel[0], [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
      shares.scores[key + r][side] = products * scale;
    });
    tile.multiply(1, queries.panel[1], [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
      Floats& sum = shares.scores[key + r][side];
      highest[side] = greater(highest[side], sum = fma(products, scale, sum));
    });
  }
}

// Hides the keys outside each query's window, and returns the highest score that is left. `position` is that of the
// first lane, counted from the start of the run.
GEMLET_INLINE Floats mask(int window, int position, Stretch keys, int side, Floats highest, Shares& shares) {
  for (int key = keys.first; key < keys.end; ++key) {
    const Ints distance = lane_numbers() + (position - key);
    Floats& seen = shares.scores[key][side];
    seen = ((distance < window) & (distance > -window)) ? seen : splat(-__builtin_inff());
    highest = greater(highest, seen);
  }
  return highest;
}

// `position` is that of the panel's first query.
inline void see_run(const PackedHead& head, int run, int position, Queries& queries, Shares& shares) {
  Stretch keys{0, lesser(kRun, head.keys.rows - run * kRun)};
  position -= run * kRun;
  if (head.window > 0) {
    keys = {greater(0, position - head.window + 1) / 2 * 2, lesser(keys.end, position + kPanelRows - 1 + head.window)};
    if (keys.first >= keys.end) return;
  }
  Floats highest[2] = {queries.highest[0], queries.highest[1]};
  score({head.keys.data + packed_bytes(head.keys.cols) * run * kRun, kRun, head.keys.cols}, keys, queries, shares,
        highest);
  const int furthest = greater(position + kPanelRows - 1 - keys.first, keys.end - 1 - position);
  for (int side = 0; side < 2; ++side) {
    if (head.window > 0 && furthest >= head.window) {
      highest[side] = mask(head.window, position + side * kLanes, keys, side, queries.highest[side], shares);
    }
    weigh(keys, side, highest[side], queries, shares);
  }
  for (int i = 0; i < head.values.rows; i += kTileRows) {
    const auto add = [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
      Floats& weighted = queries.weighted[i + r][side];
      weighted = fma(products, scale, weighted * shares.decay[side]);
    };
    Tile(head.values, i).multiply(run, shares.panel, add, keys.first, keys.end - 1);
  }
}

// Four rows at a time: those of a decoder lie a power of two apart, and more would evict each other from the cache.
inline void finish(const PackedHead& head, int first, const Queries& queries) {
  const int count = lesser(kPanelRows, head.count - first);
  for (int lane = 0; lane < count; lane += 4) {
    const int side = lane / kLanes;
    const int offset = lane % kLanes * static_cast<int>(sizeof(float));
    const auto quad = [&](const Floats& all) GEMLET_INLINE_LAMBDA {
      return load<Floats4>(reinterpret_cast<const uint8_t*>(&all) + offset);
    };
    const Floats4 factors = 1 / quad(queries.total[side]);
    float* const out = head.queries + (first + lane) * head.stride;
    for (int i = 0; i < head.values.rows; i += 4) {
      Floats4 columns[4];
      GEMLET_UNROLL for (int j = 0; j < 4; ++j) columns[j] = quad(queries.weighted[i + j][side]) * factors;
      GEMLET_UNROLL for (int row = 0; row < 4; ++row) {
        if (lane + row >= count) break;
        store(out + row * head.stride + i, Floats4{columns[0][row], columns[1][row], columns[2][row], columns[3][row]});
      }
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
    for (int i = 0; i < panels; ++i)
      see_run(head, run, head.first_position + i * kPanelRows, scratch.queries[i], scratch.shares);
  }
  for (int i = 0; i < panels; ++i) finish(head, i * kPanelRows, scratch.queries[i]);
}

}  // namespace gemlet::cpu::GEMLET_ISA::tower_attention
