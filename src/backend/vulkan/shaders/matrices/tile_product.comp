// The long product on cooperative matrices. `x` is float16, as narrow.comp leaves it, and `norm.weight` holds the
// scales of its rows. A workgroup takes a tile of inputs and one of weights through shared memory, and fetches the next
// columns while it multiplies. With `up`, that matrix has every second run of kSide rows in the tile.
//
// Experts are as in long_product.comp.
#version 450
#include "cooperative.glsl"
#include "../product.glsl"

layout(constant_id = 5) const bool kHasPairs = false;  // Q4_0, in multiples of 64 values.
layout(constant_id = 6) const int kColMatrices = 2;    // A subgroup has so many matrices of sums along the weights,
const int kRowMatrices = 4;                            // and so many along the inputs.
const int kRowGroups = 2;                              // Subgroups along the inputs.
const int kRuns = 2;                                   // Of 32 columns, at a time.

const int kThreads = int(gl_WorkGroupSize.x);
const int kTileRows = kRowGroups * kRowMatrices * kSide;
const int kTileCols = kThreads / kLanes / kRowGroups * kColMatrices * kSide;
const int kEights = 4 * kRuns;
const int kPitch = kEights + 1;  // Odd, so that the rows of a matrix are on different banks.
const int kOwnInputs = kTileRows * kEights / kThreads;
const int kOwnRuns = kTileCols * kRuns / kThreads;

shared uvec4 both_tiles[(kTileRows + kTileCols) * kPitch];  // Eight halves each: the inputs, and then the weights.

Address input_rows[kOwnInputs];
Matrix weight_rows[kOwnRuns];
uvec4 next_inputs[kOwnInputs];
uvec4 next_weights[4 * kOwnRuns];  // With pairs, the five words that hold a block.

void fetch(int first_run) {
  [[unroll]] for (int i = 0; i < kOwnInputs; ++i) next_inputs[i] = WordQuads(input_rows[i]).at[4 * first_run];
  const uint run = first_run + THREAD % kRuns;
  [[unroll]] for (int i = 0; i < kOwnRuns; ++i) {
    if (kHasPairs) {
      const Address words = weight_rows[i].data + (18 * run & ~3u);
      next_weights[4 * i] = uvec4(word_of(words, 0), word_of(words, 1), word_of(words, 2), word_of(words, 3));
      next_weights[4 * i + 1].x = word_of(words, 4);
      continue;
    }
    const uint stored = min(run, (x.cols - 1) / 32);
    [[unroll]] for (int eight = 0; eight < 4; ++eight) {
      vec4 quads[2];
      [[unroll]] for (int n = 0; n < 2; ++n) {
        quads[n] = decode(weight_rows[i], stored, eight / 2, eight % 2 * 2 + n);
        if (32 * run + 8 * eight + 4 * n >= x.cols) quads[n] = vec4(0);
      }
      next_weights[4 * i + eight] = packed(quads[0], quads[1]);
    }
  }
}

// The codes in the low bits of two halves. Set into the mantissa of 1024, a code needs no conversion.
uint scaled_pair(uint codes, f16vec2 scale) {
  precise f16vec2 values = (unpackFloat2x16(codes & 0x000f000fu | 0x64006400u) - float16_t(1032)) * scale;
  return packFloat2x16(values);
}

void unpack_block(int i, uint run) {
  const uvec4 first = next_weights[4 * i];
  const uvec4 later = uvec4(first.yzw, next_weights[4 * i + 1].x);
  const f16vec2 scale = unpackFloat2x16(first.x >> run % 2 * 16).xx;
  const uvec4 codes = run % 2 == 0 ? first >> 16 | later << 16 : later;
  [[unroll]] for (int n = 0; n < 8; ++n) {
    const uint two = codes[n / 2] >> n % 2 * 16 & 0xffff;
    const uint apart = two << 8 & 0xff0000 | two & 0xff;
    next_weights[4 * i + n / 4][n % 4] = scaled_pair(apart, scale);
    next_weights[4 * i + 2 + n / 4][n % 4] = scaled_pair(apart >> 4, scale);
  }
}

void share(int first_run) {
  [[unroll]] for (int i = 0; i < kOwnInputs; ++i) {
    both_tiles[(THREAD + i * kThreads) / kEights * kPitch + THREAD % kEights] = next_inputs[i];
  }
  [[unroll]] for (int i = 0; i < kOwnRuns; ++i) {
    if (kHasPairs) unpack_block(i, first_run + THREAD % kRuns);
    const int at = (kTileRows + (THREAD + i * kThreads) / kRuns) * kPitch + THREAD % kRuns * 4;
    [[unroll]] for (int eight = 0; eight < 4; ++eight) both_tiles[at + eight] = next_weights[4 * i + eight];
  }
}

// The column of the result for a row of the tile of weights.
int col_of(int tile_row) {
  const int row = int(gl_WorkGroupID.y) * kTileCols + tile_row;
  return up != 0 ? row / (2 * kSide) * kSide + row % kSide : row;
}

void main() {
  const int expert = int(gl_WorkGroupID.z);
  const int list = expert * list_stride;
  const int count = int_or(choices, list, result.rows, weight);
  const int first_row = int(gl_WorkGroupID.x) * kTileRows;
  if (first_row >= count || Matrices(weight).at[expert].data == 0) return;

  [[unroll]] for (int i = 0; i < kOwnInputs; ++i) {
    const int place = min(first_row + (THREAD + i * kThreads) / kEights, count - 1);
    const int row = int_or(choices, list + 1 + place, place, weight) / choices_per_input;
    input_rows[i] = x.data + 2 * Address(row) * x.stride + 16 * (THREAD % kEights);
  }
  [[unroll]] for (int i = 0; i < kOwnRuns; ++i) {
    const int row = (THREAD + i * kThreads) / kRuns;
    const Address matrices = up != 0 && row / kSide % 2 == 1 ? up : weight;
    weight_rows[i] = from_row(Matrices(matrices).at[expert], min(col_of(row), result.cols - 1));
  }

  const int own_row = SUBGROUP % kRowGroups * kRowMatrices * kSide;
  const int own_col = SUBGROUP / kRowGroups * kColMatrices * kSide;
  Sums sums[kRowMatrices * kColMatrices];
  [[unroll]] for (int i = 0; i < kRowMatrices * kColMatrices; ++i) sums[i] = Sums(0);
  const int runs = x.stride / 32;
  fetch(0);
  for (int run = 0; run < runs; run += kRuns) {
    share(run);
    barrier();
    fetch(min(run + kRuns, runs - kRuns));
    if (first_row + own_row < count) {
      [[unroll]] for (int eight = 0; eight < kEights; eight += kSide / 8) {
        Right weights[kColMatrices];
        [[unroll]] for (int c = 0; c < kColMatrices; ++c) {
          coopMatLoad(weights[c], both_tiles, (kTileRows + own_col + c * kSide) * kPitch + eight, kPitch, BY_COLUMNS);
        }
        [[unroll]] for (int r = 0; r < kRowMatrices; ++r) {
          Left inputs;
          coopMatLoad(inputs, both_tiles, (own_row + r * kSide) * kPitch + eight, kPitch, BY_ROWS);
          [[unroll]] for (int c = 0; c < kColMatrices; ++c) {
            sums[r * kColMatrices + c] = coopMatMulAdd(inputs, weights[c], sums[r * kColMatrices + c]);
          }
        }
      }
    }
    barrier();
  }

  // Which thread has which sum is the driver's secret, so they pass through shared memory, two matrices at a time.
  const int kQuads = kSide / 4;
  const int kSumPitch = 2 * kQuads + 1;
  const int own = SUBGROUP * kSide * kSumPitch;
  [[unroll]] for (int i = 0; i < kRowMatrices * kColMatrices; i += 2) {
    subgroupBarrier();
    coopMatStore(sums[i], both_tiles, own, kSumPitch, BY_ROWS);
    coopMatStore(sums[i + 1], both_tiles, own + kQuads, kSumPitch, BY_ROWS);
    subgroupBarrier();
    const int row_bits = findLSB(up != 0 ? kQuads : 2 * kQuads);
    [[dont_unroll]] for (int item = LANE; item < kSide << row_bits; item += kLanes) {
      const int place = first_row + own_row + i / kColMatrices * kSide + (item >> row_bits);
      const int quad = item & ((1 << row_bits) - 1);
      const int col = col_of(own_col + i % kColMatrices * kSide + 4 * quad);
      if (place >= count || col >= result.cols) continue;
      const int row = int_or(choices, list + 1 + place, place, weight);
      const float scale = Floats(norm.weight).at[row / choices_per_input];
      const int at = own + (item >> row_bits) * kSumPitch;
      store(row, col, uintBitsToFloat(both_tiles[at + quad]) * scale,
            uintBitsToFloat(both_tiles[at + (quad | kQuads)]) * scale);
    }
  }
}
