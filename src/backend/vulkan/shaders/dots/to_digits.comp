// Rounds inputs for dot_product.comp, times their norm's weights. That kernel applies the norm's factor. A thread takes
// four inputs.
//
// It can first do a sum of norm.comp's, x = (x + norm(branch)) * scale, and gives the same bits. Each workgroup then
// finds the factor for the whole branch, which is quicker than a dispatch of one.
#version 450
#include "../common.glsl"
#include "digits.glsl"

layout(local_size_x = 256) in;
#include "../group_sum.glsl"

layout(constant_id = 0) const int kHeld = 0;  // For a sum, at least the columns of the branch for each thread.

layout(push_constant) uniform Args {
  Tensor x;
  Address gains;  // 0 for none.
  Address digits;
  Tensor branch;
  Norm branch_norm;
  float sum_scale;
};

layout(buffer_reference, std430, buffer_reference_align = 16) buffer OwnQuads { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) writeonly buffer OutWordPairs { uvec2 at[]; };

shared uint quad_peaks[256];  // As bits, among which a NaN is the greatest.
shared float quad_squares[256];

// Whole numbers of up to 127 stay exact beside that one, and no high digit overflows.
const float kLargest = 127 * 256;

uint packed_bytes(ivec4 bytes) {
  const uvec4 placed = uvec4(bytes & 255) << uvec4(0, 8, 16, 24);
  return placed.x | placed.y | placed.z | placed.w;
}

// What is not there is read from `spare` and dropped, as a condition would keep the loads from overlapping.
vec4 weights_at(Address weights, int quad, Address spare) {
  return mix(vec4(1), OwnQuads(weights != 0 ? weights : spare).at[quad], bvec4(weights != 0));
}

vec4 add_branch(vec4 values, int row, int quad) {
  const Address own = address_of(branch, row, 0);
  const vec4 terms = OwnQuads(own).at[quad];
  const vec4 weights = weights_at(branch_norm.weight, quad, own);
  float squares = 0;
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const float term = Floats(own).at[min(THREAD + i * THREADS, x.cols - 1)];
    squares = add_square(squares, THREAD + i * THREADS < x.cols ? term : 0);
  }
  const float factor = root_factor(group_sum(squares), x.cols, branch_norm.epsilon);
  [[unroll]] for (int i = 0; i < 4; ++i) values[i] = normed_sum(terms[i], factor, weights[i], values[i], sum_scale);
  return values;
}

void main() {
  const int row = int(gl_WorkGroupID.y);
  const bool is_inside = 4 * int(gl_GlobalInvocationID.x) < x.cols;
  const int quad = is_inside ? int(gl_GlobalInvocationID.x) : 0;
  const Address inputs = address_of(x, row, 0);
  vec4 values = OwnQuads(inputs).at[quad];
  const vec4 weights = weights_at(gains, quad, inputs);
  if (kHeld > 0) {
    values = add_branch(values, row, quad);
    if (is_inside) OwnQuads(inputs).at[quad] = values;
  }

  precise vec4 weighted = values * weights;
  const uvec4 sizes = floatBitsToUint(weighted) & 0x7fffffffu;
  quad_peaks[THREAD] = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
  quad_squares[THREAD] = add_dot(0, values, values);
  barrier();
  if (!is_inside) return;
  uint peak = floatBitsToUint(1e-30);
  precise float squares = 0;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    peak = max(peak, quad_peaks[THREAD / 8 * 8 + i]);
    squares += quad_squares[THREAD / 8 * 8 + i];
  }
  precise float scale = uintBitsToFloat(peak) / kLargest;
  precise vec4 scaled = weighted / scale;
  const ivec4 whole = ivec4(roundEven(scaled));

  const int pairs = x.cols / 64;
  const int block = quad / 8 % 2;
  const Address own = digits + 16 * (row * kDigitPlanes * pairs + quad / 16);
  OutWordPairs(own + 16 * (4 * block + quad % 4) * pairs).at[quad / 4 % 2] =
      uvec2(packed_bytes((whole + 128) >> 8), packed_bytes(whole));
  if (quad % 8 != 0) return;
  Floats last = Floats(own + 16 * (kDigitPlanes - 1) * pairs);
  last.at[block] = scale;
  last.at[2 + block] = squares;
}
