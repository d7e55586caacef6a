// The product for rows that decode, in floats. Inputs are aligned to 16 bytes, come in multiples of 32, and are not
// clamped. A norm has weights. The grid's layers are the inputs, and its rows the choices of each. With experts, kRows
// is 1, and `choices` are those of the routing.
#version 450
#include "product.glsl"
#include "pieces.glsl"
#include "team.glsl"

// With pieces and no experts, the host gives the address of the blocks themselves, which saves a wait for memory.
Matrix matrix_at(Address records, int expert) {
  if (kHasPieces && choices == 0) return Matrix(records, 0ul, 0ul, 0ul, 1, start_of(x.cols / 16), 0, 0, 0, 0);
  return Matrices(records).at[expert];
}

void main() {
  const int first_row = int(gl_WorkGroupID.z) * choices_per_input * kRows + int(gl_WorkGroupID.y);
  // Without experts the load is skipped. A test of `choices` here would let lavapipe drop the guard in `int_or`.
  const int expert = list_stride != 0 ? int_or(choices, first_row, 0, weight) : 0;
  const Matrix first = matrix_at(weight, expert);
  const Matrix second = matrix_at(up != 0 ? up : weight, expert);
  if (first.data == 0) return;

  const int lane = team_lane();
  const Matrix rows[4] = {from_row(first, team_row(0)), from_row(first, team_row(1)), from_row(second, team_row(2)),
                          from_row(second, team_row(3))};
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
  store_team_sums(first_row, sums, squares);
}
