// The product for rows that decode. A team of threads runs along four rows of weights, and multiplies them with up to
// kRows inputs. Inputs are aligned to 16 bytes, come in multiples of 32, and are not clamped.
#version 450
#include "product.glsl"

layout(constant_id = 1) const int kRows = 1;  // 1 with experts, whose `choices` are those of the routing.

shared vec4 team_sums[kRows * 256];
shared float team_squares[kRows * 256];

// Adds `count` of the shared parts, `step` apart, into the first.
void add_parts(int first, int step, int count) {
  precise vec4 sums = team_sums[first];
  precise float squares = team_squares[first];
  for (int i = 1; i < count; ++i) {
    sums += team_sums[first + i * step];
    squares += team_squares[first + i * step];
  }
  team_sums[first] = sums;
  team_squares[first] = squares;
}

void main() {
  const int first_row = int(gl_WorkGroupID.y) * kRows;
  const int expert = int_or(choices, first_row, 0, weight);
  const Matrix first = Matrices(weight).at[expert];
  if (first.data == 0) return;
  const Matrix second = Matrices(up != 0 ? up : weight).at[expert];

  const int lane = THREAD & (team_size - 1);
  const int col = int(gl_GlobalInvocationID.x) / team_size * (up != 0 ? 2 : 4);
  const int second_col = up != 0 ? col : col + 2;
  const int last = result.cols - 1;
  const Matrix weights[4] = {from_row(first, min(col, last)), from_row(first, min(col + 1, last)),
                             from_row(second, min(second_col, last)), from_row(second, min(second_col + 1, last))};

  Address inputs[kRows];
  vec4 sums[kRows];
  float squares[kRows];
  [[unroll]] for (int r = 0; r < kRows; ++r) {
    inputs[r] = address_of(x, min(first_row + r, result.rows - 1) / choices_per_input, 0);
    sums[r] = vec4(0);
    squares[r] = 0;
  }
  for (uint piece = lane; piece < x.cols / 8; piece += team_size) {
    vec4 decoded[8];
    [[unroll]] for (int i = 0; i < 8; ++i) decoded[i] = decode(weights[i / 2], piece / 4, i % 2, piece % 4);
    [[unroll]] for (int side = 0; side < 2; ++side) {
      const uint quad = piece / 4 * 8 + 4 * side + piece % 4;
      const vec4 gains = norm.weight != 0 ? Quads(norm.weight).at[quad] : vec4(1);
      [[unroll]] for (int r = 0; r < kRows; ++r) {
        const vec4 values = Quads(inputs[r]).at[quad];
        squares[r] = add_dot(squares[r], values, values);
        [[unroll]] for (int i = 0; i < 4; ++i) sums[r][i] = add_dot(sums[r][i], decoded[2 * i + side], values * gains);
      }
    }
  }

  [[unroll]] for (int r = 0; r < kRows; ++r) {
    team_sums[256 * r + THREAD] = sums[r];
    team_squares[256 * r + THREAD] = squares[r];
  }
  barrier();
  const int team = THREAD - lane;
  if (lane < 8 * kRows) add_parts(lane / 8 * 256 + team + lane % 8, 8, team_size / 8);
  barrier();
  const int row = first_row + lane;
  if (lane >= kRows || row >= result.rows) return;
  add_parts(256 * lane + team, 1, 8);
  precise vec4 totals = team_sums[256 * lane + team] * norm_factor(norm, team_squares[256 * lane + team], x.cols);
  store(row, col, totals.x, totals.z);
  store(row, col + 1, totals.y, totals.w);
  if (up != 0) return;
  store(row, col + 2, totals.z, 0);
  store(row, col + 3, totals.w, 0);
}
