// The product of Q4_0 or Q6_K weights with rows that decode, on integer dot products. `x` is as to_digits.comp leaves
// it. `weight` and `up` are the blocks themselves, and begin on a word. A thread takes a share of 64 weights at a time.
#version 450
#extension GL_EXT_spirv_intrinsics : require
#include "../product.glsl"
#include "../team.glsl"
#include "digits.glsl"

// OpSDot, of four signed bytes in each word. Debian 12's glslc has no name for it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(uint a, uint b, spirv_literal int packing);

layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer WordPairs { uvec2 at[]; };

// In Q4_0 a share is a pair of blocks. In Q6_K it is the first or the last 16 of each 32 in half a block: four words of
// low nibbles twice, four of high bits, two of scales, and the block's scale.
struct Share {
  uint words[15];
};

// These loads are from writable memory, which keeps a compiler from moving them down to their first use.
Share fetch_share(Address row, int share) {
  Share found = Share(uint[](0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
  if (kEncoding == kQ4_0) {
    [[unroll]] for (int i = 0; i < 9; ++i) found.words[i] = Ints(row + 36 * share).at[i];
    return found;
  }
  const Address start = row + 210 * (share / 4);
  const uint skipped = uint(start) & 3;
  const int side = share / 2 % 2;
  const int low = 16 * side + 4 * (share % 2);
  const int firsts[4] = {low, low + 8, 32 + 4 * (share % 4), 48 + 2 * side};
  [[unroll]] for (int part = 0; part < 4; ++part) {
    Ints words = Ints(start - skipped + 4 * firsts[part]);
    uint word = words.at[0];
    [[unroll]] for (int i = 0; i < (part < 3 ? 4 : 2); ++i) {
      const uint next = words.at[i + 1];
      found.words[4 * part + i] = spliced(word, next, 8 * skipped);
      word = next;
    }
  }
  found.words[14] = uint(Ints(start - skipped).at[52]) >> (8 * skipped);
  return found;
}

// Adds the products with the high and with the low digits. `codes` are in the top bits of their bytes, and are offset
// by half of their range.
ivec2 add_dots(ivec2 sums, uint codes, uint mask, uvec2 digits) {
  const uint centred = (codes ^ 0x80808080u) & mask;
  return sums + ivec2(signed_dot(centred, digits.x, 0), signed_dot(centred, digits.y, 0));
}

float add_scaled(float sum, ivec2 dots, float weight_scale, float input_scale) {
  precise float total = fma(float(256 * dots.x + dots.y), weight_scale * input_scale, sum);
  return total;
}

vec4 scales_and_squares(Address digits, int pair) {
  return Quads(digits).at[(kDigitPlanes - 1) * (x.cols / 64) + pair];
}

vec4 add_q4_0(vec4 sums, Share found[4], Address digits, int share) {
  const vec2 scales = scales_and_squares(digits, share).xy / 16;
  [[unroll]] for (int block = 0; block < 2; ++block) {
    ivec2 dots[4] = {ivec2(0), ivec2(0), ivec2(0), ivec2(0)};
    [[unroll]] for (int word = 0; word < 4; ++word) {
      const uvec4 inputs = WordQuads(digits + 16 * share).at[(4 * block + word) * (x.cols / 64)];
      [[unroll]] for (int i = 0; i < 4; ++i) {
        const uint codes =
            block == 0 ? spliced(found[i].words[word], found[i].words[word + 1], 16) : found[i].words[5 + word];
        dots[i] = add_dots(add_dots(dots[i], codes << 4, 0xf0f0f0f0u, inputs.xy), codes, 0xf0f0f0f0u, inputs.zw);
      }
    }
    [[unroll]] for (int i = 0; i < 4; ++i) {
      sums[i] = add_scaled(sums[i], dots[i], unpackHalf2x16(found[i].words[4 * block])[block], scales[block]);
    }
  }
  return sums;
}

vec4 add_q6_k(vec4 sums, Share found[4], Address digits, int share) {
  const int pair = share / 2 * 2;
  const vec4 scales = vec4(scales_and_squares(digits, pair).xy, scales_and_squares(digits, pair + 1).xy) / 4;
  [[unroll]] for (int block = 0; block < 4; ++block) {
    WordPairs own = WordPairs(digits + 16 * (pair + block / 2) + 8 * (share % 2));
    ivec2 dots[4] = {ivec2(0), ivec2(0), ivec2(0), ivec2(0)};
    [[unroll]] for (int word = 0; word < 4; ++word) {
      const uvec2 inputs = own.at[(block % 2 * 4 + word) * (x.cols / 32)];
      [[unroll]] for (int i = 0; i < 4; ++i) {
        const uint nibbles = found[i].words[block % 2 * 4 + word];
        const uint low = block < 2 ? nibbles << 2 : nibbles >> 2;
        const uint high = found[i].words[8 + word] << (6 - 2 * block);
        dots[i] = add_dots(dots[i], low & 0x3f3f3f3fu | high & 0xc0c0c0c0u, 0xfcfcfcfcu, inputs);
      }
    }
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const int factor = bitfieldExtract(int(found[i].words[12 + block / 2]), 16 * (block % 2) + 8 * (share % 2), 8);
      precise float scale = unpackHalf2x16(found[i].words[14]).x * factor;
      sums[i] = add_scaled(sums[i], dots[i], scale, scales[block]);
    }
  }
  return sums;
}

void main() {
  const int first_row = int(gl_WorkGroupID.z) * kRows;
  const int shares = x.cols / 64;
  const int row_bytes = kEncoding == kQ4_0 ? 36 * shares : 210 * (shares / 4);
  Address rows[4];
  [[unroll]] for (int i = 0; i < 4; ++i) rows[i] = (i >= 2 && up != 0 ? up : weight) + Address(team_row(i)) * row_bytes;
  vec4 sums[kRows];
  float squares[kRows];
  [[unroll]] for (int r = 0; r < kRows; ++r) {
    sums[r] = vec4(0);
    squares[r] = 0;
  }

  for (int start = 0; start < shares; start += team_size) {
    const int share = min(start + team_lane(), shares - 1);
    Share found[4];
    [[unroll]] for (int i = 0; i < 4; ++i) found[i] = fetch_share(rows[i], share);
    // With this, all the loads are on their way before the first is waited for. More rows need the registers.
    if (kRows == 1) barrier();
    if (start + team_lane() >= shares) continue;
    [[unroll]] for (int r = 0; r < kRows; ++r) {
      const Address digits = x.data + 16 * kDigitPlanes * shares * min(first_row + r, x.rows - 1);
      const vec2 more = scales_and_squares(digits, share).zw;
      precise float total_squares = squares[r] + (more.x + more.y);
      squares[r] = total_squares;
      sums[r] = kEncoding == kQ4_0 ? add_q4_0(sums[r], found, digits, share) : add_q6_k(sums[r], found, digits, share);
    }
  }
  store_team_sums(first_row, sums, squares);
}
