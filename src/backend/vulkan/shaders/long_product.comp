// The product for any shape. A workgroup takes 64 inputs and 128 rows of weights through shared memory, 32
// columns at a time, and a thread keeps 4 × 8 sums. With `up`, the second 64 rows are that matrix's.
//
// With experts, the grid has one layer for each, and `choices` holds a list for each: a count, and so many choices.
#version 450
#include "product.glsl"

layout(local_size_x = 256) in;

layout(constant_id = 2) const bool kHasQuads = false;  // The inputs are aligned to 16 bytes, and come in fours.

const int kTileRows = 64;

// By quad of columns. `shuffled` keeps the threads that store one row on different banks.
shared vec4 tile_inputs[8][kTileRows];
shared vec4 tile_weights[8][128];
shared float row_squares[256];

int shuffled(int place, int quad) { return place ^ quad % 4 * 2; }

vec4 quad_at(Address row, int col) {
  vec4 values = vec4(0);
  if (kHasQuads) {
    values = Quads(row).at[min(col, x.cols - 4) / 4];
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) values[i] = Floats(row).at[min(col + i, x.cols - 1)];
  }
  return values;
}

vec4 inside(vec4 values, int col) { return mix(vec4(0), values, lessThan(col + ivec4(0, 1, 2, 3), ivec4(x.cols))); }

void main() {
  const int expert = int(gl_WorkGroupID.z);
  const int list = expert * list_stride;
  const int count = int_or(choices, list, result.rows, weight);
  const int first_row = int(gl_WorkGroupID.y) * kTileRows;
  const Matrix first = Matrices(weight).at[expert];
  if (first_row >= count || first.data == 0) return;
  const int first_col = int(gl_WorkGroupID.x) * (up != 0 ? 64 : 128);

  // Four threads bring each input, and each row of weights. A thread's own inputs lie 16 places apart in the tile.
  const int brought = THREAD / 4;
  const int quad = THREAD % 4;
  const Matrix weights[2] = {from_row(first, min(first_col + brought, result.cols - 1)),
                             from_row(Matrices(up != 0 ? up : weight).at[expert],
                                      min(first_col + brought + (up != 0 ? 0 : 64), result.cols - 1))};
  const int place = min(first_row + brought % 16 * 4 + brought / 16, count - 1);
  const Address inputs = address_of(x, int_or(choices, list + 1 + place, place, weight) / choices_per_input, 0);

  float squares = 0;
  for (int col = 4 * quad; norm.is_on != 0 && col < x.cols; col += 16) {
    const vec4 values = inside(quad_at(inputs, col), col);
    squares = add_dot(squares, values, values);
  }
  row_squares[THREAD] = squares;
  barrier();
  squares = 0;
  [[unroll]] for (int i = 0; i < 4; ++i) squares += row_squares[4 * brought + i];
  const float scale = norm_factor(norm, squares, x.cols);

  const int own_row = THREAD / 16;
  const int own_col = THREAD % 16;
  float sums[32];
  [[unroll]] for (int i = 0; i < 32; ++i) sums[i] = 0;
  for (int run = 0; 32 * run < x.cols; ++run) {
    vec4 values[2];
    vec4 decoded[4];
    [[unroll]] for (int side = 0; side < 2; ++side) {
      const int col = 32 * run + 16 * side + 4 * quad;
      const vec4 gains = quad_at(norm.weight != 0 ? norm.weight : inputs, col);
      vec4 four = quad_at(inputs, col) * scale * (norm.weight != 0 ? gains : vec4(1));
      [[unroll]] for (int i = 0; i < 4; ++i) four[i] = bounded(four[i], least_input, most_input);
      values[side] = inside(four, col);
      [[unroll]] for (int i = 0; i < 2; ++i) decoded[2 * i + side] = inside(decode(weights[i], run, side, quad), col);
    }
    barrier();
    [[unroll]] for (int side = 0; side < 2; ++side) {
      tile_inputs[4 * side + quad][shuffled(brought, quad)] = values[side];
      [[unroll]] for (int i = 0; i < 2; ++i) {
        tile_weights[4 * side + quad][shuffled(brought, quad) + 64 * i] = decoded[2 * i + side];
      }
    }
    barrier();
    [[dont_unroll]] for (int k = 0; k < (first_row + 4 * own_row < count ? 8 : 0); ++k) {
      vec4 own[4];
      [[unroll]] for (int r = 0; r < 4; ++r) own[r] = tile_inputs[k][shuffled(own_row, k) + 16 * r];
      [[unroll]] for (int i = 0; i < 8; ++i) {
        const vec4 four = tile_weights[k][shuffled(own_col, k) + 16 * i];
        [[unroll]] for (int r = 0; r < 4; ++r) sums[8 * r + i] = add_dot(sums[8 * r + i], own[r], four);
      }
    }
  }

  // A loop keeps the code short, and its sums have to come from an array that it may index.
  float done[32];
  [[unroll]] for (int i = 0; i < 32; ++i) done[i] = sums[i];
  [[dont_unroll]] for (int i = 0; i < 32; ++i) {
    const int tile_row = first_row + 4 * own_row + i / 8;
    if (tile_row >= count || (up != 0 && i % 8 >= 4)) continue;
    const int row = int_or(choices, list + 1 + tile_row, tile_row, weight);
    store(row, first_col + own_col + i % 8 * 16, done[i], done[i | 4]);
  }
}
