// The product for rows that decode. A team of threads runs along four rows of weights, and multiplies them with up to
// kRows inputs. With `up`, the last two of those rows are that matrix's. Inputs are aligned to 16 bytes, come in
// multiples of 32, and are not clamped. The grid's layers are the inputs, and its rows the choices of each.
#version 450
#include "product.glsl"
#include "pieces.glsl"

layout(local_size_x = 128) in;

layout(constant_id = 3) const int kRows = 1;  // 1 with experts, whose `choices` are those of the routing.
layout(constant_id = 4) const bool kIsNormed = false;  // The norm then has weights.

shared vec4 team_sums[kRows * 128];
shared float team_squares[kRows * 128];

// With pieces and no experts, the host gives the address of the blocks themselves, which saves a wait for memory.
Matrix matrix_at(Address records, int expert) {
  if (kHasPieces && choices == 0) return Matrix(records, 0ul, 0ul, 0ul, 1, start_of(x.cols / 16), 0, 0, 0, 0);
  return Matrices(records).at[expert];
}

// Adds four of the shared parts, `step` apart.
void add_parts(int first, int step, inout vec4 sums, inout float squares) {
  [[unroll]] for (int i = 0; i < 4; ++i) {
    precise vec4 total = sums + team_sums[first + i * step];
    precise float total_squares = kIsNormed ? squares + team_squares[first + i * step] : 0;
    sums = total;
    squares = total_squares;
  }
}

void main() {
  const int first_row = int(gl_WorkGroupID.z) * choices_per_input * kRows + int(gl_WorkGroupID.y);
  // Without experts the load is skipped. A test of `choices` here would let lavapipe drop the guard in `int_or`.
  const int expert = list_stride != 0 ? int_or(choices, first_row, 0, weight) : 0;
  const Matrix first = matrix_at(weight, expert);
  const Matrix second = matrix_at(up != 0 ? up : weight, expert);
  if (first.data == 0) return;

  const int lane = THREAD & (team_size - 1);
  const int col = (int(gl_GlobalInvocationID.x) >> findLSB(team_size)) * (up != 0 ? 2 : 4);
  const int second_col = up != 0 ? col : col + 2;
  const int last = result.cols - 1;
  const Matrix rows[4] = {from_row(first, min(col, last)), from_row(first, min(col + 1, last)),
                          from_row(second, min(second_col, last)), from_row(second, min(second_col + 1, last))};
  Address inputs[kRows];
  vec4 sums[kRows];
  float squares[kRows];
  [[unroll]] for (int r = 0; r < kRows; ++r) {
    inputs[r] = address_of(x, min(int(gl_WorkGroupID.z) * kRows + r, x.rows - 1), 0);
    sums[r] = vec4(0);
    squares[r] = 0;
  }

  const uint pieces = x.cols / (4 * kPieceQuads);
  for (uint start = 0; start < pieces; start += team_size) {
    const uint piece = min(start + lane, pieces - 1);
    vec4 values[kRows * kPieceQuads];
    vec4 gains[kPieceQuads];
    [[unroll]] for (int n = 0; n < kRows * kPieceQuads; ++n) {
      values[n] = PinnedQuads(inputs[n % kRows]).at[place_of(piece, n / kRows)];
      if (kIsNormed && n % kRows == 0) gains[n / kRows] = PinnedQuads(norm.weight).at[place_of(piece, n / kRows)];
    }
    Piece found[4];
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (kHasPieces) found[i] = fetch_piece(rows[i].data, piece);
    }
    // With this, all the loads are on their way before the first is waited for. More rows need the registers.
    if (kHasPieces && kRows == 1) barrier();
    if (start + lane < pieces) {
      [[unroll]] for (int n = 0; n < kRows * kPieceQuads; ++n) {
        if (!kIsNormed) continue;
        squares[n % kRows] = add_dot(squares[n % kRows], values[n], values[n]);
        precise vec4 weighted = values[n] * gains[n / kRows];
        values[n] = weighted;
      }
      [[unroll]] for (int n = 0; n < 2 * kPieceQuads; ++n) {
        const int i = n % 4;
        const int at = n / 4 * 2;
        const Quad quads[2] = {decode_quad(found[i], rows[i], piece, at),
                               decode_quad(found[i], rows[i], piece, at + 1)};
        [[unroll]] for (int r = 0; r < kRows; ++r) {
          sums[r][i] = add_products(sums[r][i], quads, mat2x4(values[at * kRows + r], values[(at + 1) * kRows + r]));
        }
      }
    }
  }

  [[unroll]] for (int r = 0; r < kRows; ++r) {
    team_sums[128 * r + THREAD] = sums[r];
    if (kIsNormed) team_squares[128 * r + THREAD] = squares[r];
  }
  barrier();
  const int team = THREAD - lane;
  vec4 totals = vec4(0);
  float total_squares = 0;
  if (lane < 8 * kRows) {
    const int part = lane / 8 * 128 + team + lane % 8;
    [[dont_unroll]] for (int i = 0; i < team_size; i += 32) add_parts(part + i, 8, totals, total_squares);
    team_sums[part] = totals;
    if (kIsNormed) team_squares[part] = total_squares;
  }
  barrier();

  // A thread stores each output.
  const int r = lane / 4;
  const int i = lane % 4;
  if (r >= min(kRows, result.rows - first_row) || (up != 0 && i >= 2)) return;
  totals = vec4(0);
  total_squares = 0;
  [[unroll]] for (int part = 0; part < 8; part += 4) add_parts(128 * r + team + part, 1, totals, total_squares);
  precise vec4 scaled = kIsNormed ? totals * norm_factor(norm, total_squares, x.cols) : totals;
  const vec2 pair = i % 2 == 0 ? scaled.xz : scaled.yw;
  store(first_row + r, col + i, i < 2 ? pair.x : pair.y, pair.y);
}
