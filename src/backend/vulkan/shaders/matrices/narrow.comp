// Makes the inputs of tile_product.comp: clamp(norm(x)) in float16. This family's activations overflow that type, so
// each row is divided by a power of two that brings its largest value near 2^14. A workgroup takes a row at a time.
#version 450
#include "../common.glsl"

layout(local_size_x = 256) in;

layout(push_constant) uniform Args {
  Tensor x;  // Aligned to 16 bytes, and in multiples of four.
  Norm norm;
  Address halves;  // [rows, padded_cols], which end in zeros.
  Address scales;  // [rows]
  float least;
  float most;
  int padded_cols;
};

layout(buffer_reference, std430, buffer_reference_align = 8) writeonly buffer WordPairs { uvec2 at[]; };

shared vec2 row_parts[256];  // A sum of squares, and the largest size.

vec2 joined(vec2 a, vec2 b) { return vec2(a.x + b.x, max(a.y, b.y)); }
vec4 gains(int quad) { return norm.weight != 0 ? Quads(norm.weight).at[quad] : vec4(1); }

void main() {
  const int quads = x.cols / 4;
  for (int row = int(gl_WorkGroupID.x); row < x.rows; row += int(gl_NumWorkGroups.x)) {
    Quads values = Quads(address_of(x, row, 0));
    vec2 found = vec2(0);
    for (int quad = THREAD; quad < quads; quad += THREADS) {
      const vec4 four = values.at[quad];
      const vec4 sizes = abs(four * gains(quad));
      found = joined(found, vec2(dot(four, four), max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))));
    }
    barrier();
    row_parts[THREAD] = found;
    barrier();
    if (THREAD < 16) {
      [[unroll]] for (int i = 16; i < THREADS; i += 16) found = joined(found, row_parts[THREAD + i]);
      row_parts[THREAD] = found;
    }
    barrier();
    found = vec2(0);
    [[unroll]] for (int i = 0; i < 16; ++i) found = joined(found, row_parts[i]);

    const float factor = norm_factor(norm, found.x, x.cols);
    const float largest = max(abs(clamp(found.y * factor, least, most)), abs(clamp(-found.y * factor, least, most)));
    const uint exponent = clamp(floatBitsToUint(largest) >> 23 & 255u, 32u, 254u) - 14;
    if (THREAD == 0) Floats(scales).at[row] = uintBitsToFloat(exponent << 23);
    for (int quad = THREAD; quad < padded_cols / 4; quad += THREADS) {
      vec4 four = values.at[min(quad, quads - 1)] * factor * gains(min(quad, quads - 1));
      [[unroll]] for (int i = 0; i < 4; ++i) four[i] = bounded(four[i], least, most);
      four = quad < quads ? four * uintBitsToFloat((254 - exponent) << 23) : vec4(0);
      [[unroll]] for (int i = 0; i < 4; ++i) four[i] = rounded(four[i], 13);
      WordPairs(halves + 2 * Address(row) * padded_cols).at[quad] = uvec2(packHalf2x16(four.xy), packHalf2x16(four.zw));
    }
  }
}
