// result[row] = matrix[ids[row]] * scale. A thread takes four values.
#version 450
#include "common.glsl"
#include "weights.glsl"

layout(local_size_x = 64) in;

layout(push_constant) uniform Args {
  Tensor result;
  Address matrix;
  Address ids;  // 0 for the rows in order.
  float scale;
};

void main() {
  const int row = int(gl_WorkGroupID.y);
  const int first = 4 * int(gl_GlobalInvocationID.x);
  if (first >= result.cols) return;
  const Matrix weights = from_row(Matrices(matrix).at[0], int_or(ids, row, row, matrix));
  const vec4 values = decode(weights, first / 32, first / 16 % 2, first / 4 % 4) * scale;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (first + i < result.cols) AT(result, row, first + i) = values[i];
  }
}
