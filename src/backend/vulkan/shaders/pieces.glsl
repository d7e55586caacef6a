// A row of weights in pieces, of which a thread of the short product takes one at a time. The commonest formats have
// pieces of 16 values, which load as whole words and decode in few instructions. The others have 8, from `decode`.

// For Q4_0, Q8_0, Q4_K and Q6_K, in multiples of 64 values. A pair of the first two's blocks is whole words. A block of
// Q6_K may begin in the middle of one.
layout(constant_id = 2) const bool kHasPieces = false;
const int kPieceQuads = kHasPieces ? 4 : 2;

// A compiler may move a load from read-only memory anywhere, and moves it down to its first use. These stay in place.
layout(buffer_reference, std430, buffer_reference_align = 16) buffer PinnedQuads { vec4 at[]; };
uint pinned(Address words, int index) { return kIsAligned ? uint(Ints(words).at[index]) : word_of(words, index); }

// What `fetch_piece` loads. Nothing is computed from it there, so that a thread need not wait for it yet.
struct Piece {
  uint words[10];
};

// Four values: codes * scale - offset.
struct Quad {
  vec4 codes;
  float scale;
  float offset;
};

// Where in its row the i-th quad of a piece lies. Neighbouring threads take neighbouring quads. In Q4_0, every second
// pair of blocks begins with its later halves, which puts their inputs on other banks.
uint place_of(uint piece, uint i) {
  if (!kHasPieces) return piece / 4 * 8 + piece % 4 + 4 * i;
  if (kEncoding == kQ4_0) return piece / 4 * 16 + piece % 4 + 4 * (i ^ piece / 4 % 2);
  if (kEncoding == kQ8_0) return piece / 4 * 16 + piece % 4 * 2 + i / 2 * 8 + i % 2;
  return piece / 8 * 32 + piece % 8 + 8 * i;
}

// Bytes from the start of a row to the blocks that hold a piece.
uint start_of(uint piece) {
  if (kEncoding == kQ4_0) return piece / 4 * 36;
  if (kEncoding == kQ8_0) return piece / 4 * 68;
  return piece / 16 * (kEncoding == kQ4_K ? 144 : 210);
}

Piece fetch_piece(Address row, uint piece) {
  const Address start = row + start_of(piece);
  const Address all = kEncoding == kQ6_K && kIsAligned ? start - (uint(start) & 3) : start;
  Piece found = Piece(uint[](0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
  if (kEncoding == kQ4_0) {
    const Address own = start + piece % 4 * 4;
    found.words = uint[](pinned(all, 0), pinned(all, 4), pinned(own, 0), pinned(own, 1), pinned(own, 5), 0, 0, 0, 0, 0);
  } else if (kEncoding == kQ8_0) {
    const Address own = start + piece % 4 * 8;
    found.words = uint[](pinned(all, 0), pinned(all, 8), pinned(own, 0), pinned(own, 1), pinned(own, 2),
                         pinned(own, 9), pinned(own, 10), 0, 0, 0);
  } else if (kEncoding == kQ4_K) {
    const Address own = start + (piece / 8 % 2 * 64 + piece % 8 * 4);
    found.words = uint[](pinned(all, 0), pinned(all, 1), pinned(all, 2), pinned(all, 3), pinned(own, 4),
                         pinned(own, 12), 0, 0, 0, 0);
  } else {
    const Address low = all + (piece / 8 % 2 * 64 + piece % 8 * 4);
    const Address high = all + piece % 16 * 4;
    const Address scales = all + piece / 8 % 2 * 8;
    found.words = uint[](pinned(low, 0), pinned(low, 1), pinned(low, 8), pinned(low, 9), pinned(high, 32),
                         pinned(high, 33), pinned(scales, 48), pinned(scales, 49), pinned(scales, 50),
                         pinned(all, 52));
  }
  return found;
}

// The field of each byte that `mask << shift` picks, less `zero`. Set into the mantissa of a power of two, a code needs
// no conversion.
vec4 codes_of(uint word, uint mask, uint shift, float zero) {
  const uvec2 shifts = uvec2(shift, shift + 8);
  const uvec2 powers = (150u - shifts) << 23;
  const uvec4 codes = uvec4(word, word, word >> 16, word >> 16) & (uvec2(mask) << shifts).xyxy;
  precise vec4 centred = uintBitsToFloat(codes | powers.xyxy) - (uintBitsToFloat(powers) + zero).xyxy;
  return centred;
}

Quad decode_quad(Piece found, Matrix row, uint piece, uint i) {
  if (!kHasPieces) return Quad(decode(row, piece / 4, i, piece % 4), 1, 0);
  const uint words[10] = found.words;
  if (kEncoding == kQ4_0 || kEncoding == kQ8_0) {
    const float scale = i < 2 ? unpackHalf2x16(words[0]).x : unpackHalf2x16(words[1]).y;
    if (kEncoding == kQ4_0) {
      const uint word = i < 2 ? spliced(words[2], words[3], 16) : words[4];
      return Quad(codes_of(word, 15, 4 * (i % 2 ^ piece / 4 % 2), 8), scale, 0);
    }
    const uint word = i < 2 ? spliced(words[2 + i], words[3 + i], 16) : words[3 + i];
    return Quad(codes_of(word ^ 0x80808080u, 255, 0, 128), scale, 0);
  }
  if (kEncoding == kQ4_K) {
    const uvec2 first = uvec2(words[1], words[2]);
    const uvec2 later = uvec2(words[3], words[3] >> 4) & 0x0f0f0f0fu | first >> 2 & 0x30303030u;
    const uvec2 both = piece / 8 % 2 == 0 ? first : later;
    precise vec2 scales =
        unpackHalf2x16(words[0]) * vec2(codes_of(both.x, 63, 0, 0)[i], codes_of(both.y, 63, 0, 0)[i]);
    return Quad(codes_of(words[4 + i / 2], 15, i % 2 * 4, 0), scales.x, scales.y);
  }
  const uint shift = kIsAligned ? (uint(row.data + start_of(piece)) & 3) * 8 : 0;
  const uint low = (shift != 0 ? spliced(words[i % 2 * 2], words[i % 2 * 2 + 1], 16) : words[i % 2 * 2]) >> i / 2 * 4;
  const uint high = shift != 0 ? spliced(words[4], words[5], 16) : words[4];
  const uint word = low & 0x0f0f0f0fu | (i < 2 ? high << (4 - 2 * i) : high >> (2 * i - 4)) & 0xf0f0f0f0u;
  const uint scales = spliced(words[6 + i / 2], words[7 + i / 2], shift + piece / 4 % 2 * 8) ^ 0x80808080u;
  precise float scale = codes_of(scales, 255, 0, 128)[i % 2 * 2] * unpackHalf2x16(words[9] >> shift).x;
  return Quad(codes_of(word, 63, 0, 32), scale, 0);
}

// `quads` are the first two of a piece, or the last two. In Q4_0 and Q8_0 those share their scale.
float add_products(float sum, Quad quads[2], mat2x4 values) {
  if (!kHasPieces) return add_dot(add_dot(sum, quads[0].codes, values[0]), quads[1].codes, values[1]);
  precise float total = sum;
  if (kEncoding == kQ4_0 || kEncoding == kQ8_0) {
    total = fma(add_dot(add_dot(0, quads[0].codes, values[0]), quads[1].codes, values[1]), quads[0].scale, sum);
    return total;
  }
  [[unroll]] for (int i = 0; i < 2; ++i) {
    total = fma(add_dot(0, quads[i].codes, values[i]), quads[i].scale, total);
    if (kEncoding == kQ4_K) total = fma(values[i].x + values[i].y + values[i].z + values[i].w, -quads[i].offset, total);
  }
  return total;
}
