// Decodes weights as their files have them, at any alignment. base/dequantize.cpp describes each format.

// As in Encoding.
layout(constant_id = 0) const int kEncoding = 0;
const int kF32 = 0, kF16 = 1, kBf16 = 2, kQ4_0 = 3, kQ4_1 = 4, kQ5_0 = 5, kQ5_1 = 6, kQ8_0 = 7, kQ2_K = 8, kQ3_K = 9,
          kQ4_K = 10, kQ5_K = 11, kQ6_K = 12, kIq4Nl = 13, kIq4Xs = 14, kIq2Xxs = 15, kIq2Xs = 16, kIq2S = 17,
          kIq3Xxs = 18, kIq3S = 19, kTq2_0 = 20, kMxfp4 = 21, kNvfp4 = 22;

// A MatrixRecord.
struct Matrix {
  Address data;
  Address scales;
  Address biases;
  Address levels;
  float global_scale;
  uint row_bytes;
  uint scale_row_bytes;
  uint bits;
  uint group;
  int scale_type;
};
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Matrices { Matrix at[]; };

Matrix from_row(Matrix matrix, int row) {
  matrix.data += Address(row) * matrix.row_bytes;
  matrix.scales += Address(row) * matrix.scale_row_bytes;
  matrix.biases += Address(row) * matrix.scale_row_bytes;
  return matrix;
}

// The blocks of these are whole words, and so are all the fields that `word_at` is asked for.
const bool kHasWholeWords = kEncoding == kF32 || kEncoding == kQ4_1 || kEncoding == kQ5_1 || kEncoding == kQ2_K ||
                            kEncoding == kQ4_K || kEncoding == kQ5_K || kEncoding == kIq4Xs || kEncoding == kNvfp4;
layout(constant_id = 1) const bool kIsAligned = false;  // Each matrix begins on a word.

// The word that begins `shift` bits into the first of two. A 64-bit shift would crash lavapipe's wide subgroups.
uint spliced(uint first, uint second, uint shift) { return first >> shift | second << 1 << (31 - shift); }

// This reads up to seven bytes past the address.
uint word_at(Address address) {
  if (kIsAligned && kHasWholeWords) return Words(address).at[0];
  const uint skipped = uint(address) & 3;
  Words words = Words(address - skipped);
  return spliced(words.at[0], words.at[1], 8 * skipped);
}

// For an address that is a whole number of words from the start of its matrix.
uint word_of(Address words, int index) { return kIsAligned ? Words(words).at[index] : word_at(words + 4 * index); }

uint byte_at(Address address) {
  const uint skipped = uint(address) & 3;
  return Words(address - skipped).at[0] >> (8 * skipped) & 255;
}

vec2 halves_at(Address address) { return unpackHalf2x16(word_at(address)); }
vec2 brain_floats(uint word) { return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u)); }

// `width` bits of a byte, counted in fields of that width from the low end; and the same of four bytes.
uint field(Address address, uint index, uint width) {
  return byte_at(address) >> (index * width) & ((1u << width) - 1);
}
uvec4 fields(Address address, uint index, uint width) {
  return uvec4(word_at(address)) >> (uvec4(0, 8, 16, 24) + index * width) & ((1u << width) - 1);
}

uvec4 four_bits(uint word) { return uvec4(word) >> uvec4(0, 1, 2, 3) & 1u; }

vec4 scaled(uvec4 codes, float scale, float offset) { return fma(vec4(codes), vec4(scale), vec4(offset)); }
vec4 centred(uvec4 codes, float scale, float zero) { return (vec4(codes) - zero) * scale; }

vec4 levels_of(Matrix row, uvec4 codes) {
  Words levels = Words(row.levels);
  return uintBitsToFloat(uvec4(levels.at[codes.x], levels.at[codes.y], levels.at[codes.z], levels.at[codes.w]));
}

// `quad` counts the grid's magnitudes in fours.
vec4 from_grid(Matrix row, Address block, uint quad, uint signs, uint scale) {
  return Quads(row.levels).at[quad] * (1 - 2 * vec4(four_bits(signs))) * (halves_at(block).x * (1 + 2 * scale));
}

uint with_parity(uint bits) { return bits & 127 | (uint(bitCount(bits & 127)) & 1) << 7; }

float float_at(int encoding, Address array, uint index) {
  const uint word = word_at(array + index * (encoding == kF32 ? 4 : 2));
  return encoding == kF32 ? uintBitsToFloat(word) : encoding == kF16 ? unpackHalf2x16(word).x : brain_floats(word).x;
}

// The formats with 256 values in a block. The four are from value 32 * run + i of the block.
vec4 decode_long_block(Matrix row, uint number, uint run, uint side, uint i) {
  const uint short_run = 2 * run + side;  // Of 16.
  const uint eight = 4 * run + i / 8;
  const uint four = 8 * run + i / 4;
  const uint second = i / 4 % 2;  // Which half of its eight.
  if (kEncoding == kQ2_K) {
    const Address block = row.data + 84 * number;
    const vec2 scales = halves_at(block + 80) * vec2(field(block + short_run, 0, 4), field(block + short_run, 1, 4));
    return scaled(fields(block + (16 + run / 4 * 32 + i), run % 4, 2), scales.x, -scales.y);
  }
  if (kEncoding == kQ3_K) {
    const Address block = row.data + 110 * number;
    const uint scale = field(block + (96 + short_run % 8), short_run / 8, 4) |
                       field(block + (104 + short_run % 4), short_run / 4, 2) << 4;
    const uvec4 codes = fields(block + (32 + run / 4 * 32 + i), run % 4, 2) | fields(block + i, run, 1) << 2;
    return centred(codes, halves_at(block + 108).x * (int(scale) - 32), 4);
  }
  if (kEncoding == kQ4_K || kEncoding == kQ5_K) {
    const Address block = row.data + (kEncoding == kQ4_K ? 144 : 176) * number;
    const uvec2 first = uvec2(byte_at(block + (4 + run % 4)), byte_at(block + (8 + run % 4)));
    const uvec2 nibbles = uvec2(byte_at(block + (12 + run % 4))) >> uvec2(0, 4) & 15u;
    const vec2 scales = halves_at(block) * vec2(run < 4 ? first & 63u : nibbles | first >> 6 << 4);
    uvec4 codes = fields(block + ((kEncoding == kQ4_K ? 16 : 48) + run / 2 * 32 + i), run % 2, 4);
    if (kEncoding == kQ5_K) codes |= fields(block + (16 + i), run, 1) << 4;
    return scaled(codes, scales.x, -scales.y);
  }
  if (kEncoding == kQ6_K) {
    const Address block = row.data + 210 * number;
    const uvec4 codes = fields(block + (run / 4 * 64 + run % 2 * 32 + i), run / 2 % 2, 4) |
                        fields(block + (128 + run / 4 * 32 + i), run % 4, 2) << 4;
    return centred(codes, halves_at(block + 208).x * (int(byte_at(block + (192 + short_run)) << 24) >> 24), 32);
  }
  if (kEncoding == kIq4Xs) {
    const Address block = row.data + 136 * number;
    const uint scale = field(block + (4 + run / 2), run % 2, 4) | field(block + (2 + run / 4), run % 4, 2) << 4;
    return levels_of(row, fields(block + (8 + 16 * run + i % 16), side, 4)) * (halves_at(block).x * (int(scale) - 32));
  }
  if (kEncoding == kTq2_0) {
    const Address block = row.data + 66 * number;
    return centred(fields(block + (run / 4 * 32 + i), run % 4, 2), halves_at(block + 64).x, 1);
  }
  if (kEncoding == kIq2Xxs) {
    const Address block = row.data + 66 * number;
    const uint word = word_at(block + (6 + 8 * run));
    const uint entry = byte_at(block + (2 + 8 * run + i / 8));
    return from_grid(row, block, 2 * entry + second, with_parity(word >> (i / 8 * 7)) >> (4 * second), word >> 28);
  }
  if (kEncoding == kIq2Xs) {
    const Address block = row.data + 74 * number;
    const uint both = word_at(block + (2 + 2 * eight));
    return from_grid(row, block, 2 * (both & 511) + second, with_parity(both >> 9) >> (4 * second),
                     field(block + (66 + run), side, 4));
  }
  if (kEncoding == kIq2S) {
    const Address block = row.data + 82 * number;
    const uint entry = byte_at(block + (2 + eight)) | field(block + (66 + run), i / 8, 2) << 8;
    return from_grid(row, block, 2 * entry + second, field(block + (34 + eight), second, 4),
                     field(block + (74 + run), side, 4));
  }
  if (kEncoding == kIq3Xxs) {
    const Address block = row.data + 98 * number;
    const uint word = word_at(block + (66 + 4 * run));
    return from_grid(row, block, byte_at(block + (2 + four)), with_parity(word >> (i / 8 * 7)) >> (4 * second),
                     word >> 28);
  }
  const Address block = row.data + 110 * number;  // IQ3_S
  return from_grid(row, block, byte_at(block + (2 + four)) | field(block + (66 + run), i / 4, 1) << 8,
                   field(block + (74 + eight), second, 4), field(block + (106 + run / 2), run % 2, 4));
}

// Four values of a row, from column 32 * run + 16 * side + 4 * quad. Most formats keep both sides in the same bytes, so
// a thread takes both, and the compiler loads them once.
vec4 decode(Matrix row, uint run, uint side, uint quad) {
  const uint i = 16 * side + 4 * quad;
  const uint col = 32 * run + i;
  if (kEncoding == kF32) {
    const Address first = row.data + 4 * col;
    return uintBitsToFloat(uvec4(word_at(first), word_at(first + 4), word_at(first + 8), word_at(first + 12)));
  }
  if (kEncoding == kF16 || kEncoding == kBf16) {
    const uvec2 words = uvec2(word_at(row.data + 2 * col), word_at(row.data + 2 * col + 4));
    if (kEncoding == kBf16) return vec4(brain_floats(words.x), brain_floats(words.y));
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
  }
  if (kEncoding == kQ4_0 || kEncoding == kIq4Nl) {
    const Address block = row.data + 18 * run;
    const uvec4 codes = fields(block + (2 + 4 * quad), side, 4);
    const float scale = halves_at(block).x;
    return kEncoding == kQ4_0 ? scaled(codes, scale, -8 * scale) : levels_of(row, codes) * scale;
  }
  if (kEncoding == kQ4_1) {
    const Address block = row.data + 20 * run;
    return scaled(fields(block + (4 + 4 * quad), side, 4), halves_at(block).x, halves_at(block).y);
  }
  if (kEncoding == kQ5_0 || kEncoding == kQ5_1) {
    const Address block = row.data + (kEncoding == kQ5_0 ? 22 : 24) * run;
    const Address top_bits = block + (kEncoding == kQ5_0 ? 2 : 4);
    const uvec4 codes = fields(top_bits + (4 + 4 * quad), side, 4) | four_bits(word_at(top_bits) >> i) << 4;
    const vec2 scales = halves_at(block);
    return scaled(codes, scales.x, kEncoding == kQ5_0 ? -16 * scales.x : scales.y);
  }
  if (kEncoding == kQ8_0) {
    const Address block = row.data + 34 * run;
    return vec4(ivec4(word_at(block + (2 + i))) << ivec4(24, 16, 8, 0) >> 24) * halves_at(block).x;
  }
  if (kEncoding == kMxfp4) {
    const Address block = row.data + 17 * run;
    const uint exponent = byte_at(block);
    const float scale = uintBitsToFloat(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23);
    return levels_of(row, fields(block + (1 + 4 * quad), side, 4)) * scale;
  }
  if (kEncoding == kNvfp4) {
    const Address block = row.data + 36 * (run / 2);
    const uint short_run = run % 2 * 2 + side;
    const uint code = byte_at(block + short_run);
    const float scale = code == 0x7f ? 0 : 128 * unpackHalf2x16((code & 0x7f) << 7).x;
    return levels_of(row, fields(block + (4 + 8 * short_run + quad % 2 * 4), quad / 2, 4)) * scale * row.global_scale;
  }
  if (kEncoding < kMxfp4) return decode_long_block(row, run / 8, run % 8, side, i);

  const uint bit = col * row.bits;  // MLX's affine codes
  const uint group = run >> findLSB(row.group / 32);
  const uvec4 codes = uvec4(word_at(row.data + bit / 8) >> (bit % 8)) >> (uvec4(0, 1, 2, 3) * row.bits);
  return scaled(codes & ((1u << row.bits) - 1), float_at(row.scale_type, row.scales, group),
                float_at(row.scale_type, row.biases, group));
}
