// The product for any shape. A workgroup takes 64 inputs and 128 rows of weights through shared memory, 32 columns at a
// time, and a thread keeps 4 × 8 sums. With `up`, the second 64 rows are that matrix's.
//
// With experts, the grid has one layer for each, and `choices` holds a list for each: a count, and so many choices.
#version 450
#include "product.glsl"

const int kTileRows = 64;

// By quad of columns. The odd lengths keep the threads that store one row on different banks.
shared vec4 tile_inputs[8][kTileRows + 1];
shared vec4 tile_weights[8][129];
shared float row_squares[256];

float input_at(int row, int col, float scale) {
  return col < x.cols ? bounded(AT(x, row, col) * scale * norm_weight(norm, col), least_input, most_input) : 0;
}

void main() {
  const int expert = int(gl_WorkGroupID.z);
  const int list = expert * list_stride;
  const int count = int_or(choices, list, result.rows, weight);
  const int first_row = int(gl_WorkGroupID.y) * kTileRows;
  const Matrix first = Matrices(weight).at[expert];
  if (first_row >= count || first.data == 0) return;
  const int first_col = int(gl_WorkGroupID.x) * (up != 0 ? 64 : 128);

  // Four threads bring each input, and each row of weights.
  const int brought = THREAD / 4;
  const int quad = THREAD % 4;
  const int place = min(first_row + brought, count - 1);
  const int input_row = int_or(choices, list + 1 + place, place, weight) / choices_per_input;
  const Matrix weights[2] = {from_row(first, min(first_col + brought, result.cols - 1)),
                             from_row(Matrices(up != 0 ? up : weight).at[expert],
                                      min(first_col + brought + (up != 0 ? 0 : 64), result.cols - 1))};

  float squares = 0;
  for (int col = quad; norm.is_on != 0 && col < x.cols; col += 4) {
    const float value = AT(x, input_row, col);
    squares += value * value;
  }
  row_squares[THREAD] = squares;
  barrier();
  squares = 0;
  [[unroll]] for (int i = 0; i < 4; ++i) squares += row_squares[4 * brought + i];
  const float scale = norm_factor(norm, squares, x.cols);

  const int own_row = THREAD / 16 * 4;
  const int own_col = THREAD % 16;
  float sums[4][8];
  [[unroll]] for (int i = 0; i < 32; ++i) sums[i / 8][i % 8] = 0;
  for (int run = 0; 32 * run < x.cols; ++run) {
    [[unroll]] for (int side = 0; side < 2; ++side) {
      const ivec4 cols = 32 * run + 16 * side + 4 * quad + ivec4(0, 1, 2, 3);
      vec4 values;
      [[unroll]] for (int i = 0; i < 4; ++i) values[i] = input_at(input_row, cols[i], scale);
      tile_inputs[4 * side + quad][brought] = values;
      [[unroll]] for (int i = 0; i < 2; ++i) {
        tile_weights[4 * side + quad][64 * i + brought] =
            mix(vec4(0), decode(weights[i], run, side, quad), lessThan(cols, ivec4(x.cols)));
      }
    }
    barrier();
    if (first_row + own_row < count) {
      [[dont_unroll]] for (int k = 0; k < 8; ++k) {
        vec4 values[4];
        [[unroll]] for (int r = 0; r < 4; ++r) values[r] = tile_inputs[k][own_row + r];
        [[unroll]] for (int i = 0; i < 8; ++i) {
          const vec4 decoded = tile_weights[k][own_col + 16 * i];
          [[unroll]] for (int r = 0; r < 4; ++r) sums[r][i] = add_dot(sums[r][i], values[r], decoded);
        }
      }
    }
    barrier();
  }

  // A loop keeps the code short, and its sums have to come from an array that it may index.
  float done[32];
  [[unroll]] for (int i = 0; i < 32; ++i) done[i] = sums[i / 8][i % 8];
  [[dont_unroll]] for (int i = 0; i < 32; ++i) {
    const int tile_row = first_row + own_row + i / 8;
    if (tile_row >= count || (up != 0 && i % 8 >= 4)) continue;
    const int row = int_or(choices, list + 1 + tile_row, tile_row, weight);
    store(row, first_col + own_col + i % 8 * 16, done[i], done[i | 4]);
  }
}
