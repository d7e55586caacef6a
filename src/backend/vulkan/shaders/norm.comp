// x = norm(branch) + bias, or x = (x + norm(branch)) * scale. A workgroup takes a row at a time.
#version 450
#include "common.glsl"

layout(local_size_x = 256) in;
#include "group_sum.glsl"

layout(push_constant) uniform Args {
  Tensor x;
  Tensor branch;  // May be x.
  Norm norm;
  Address bias;
  int is_centred;
  int is_added;
  float scale;
};

void main() {
  for (int row = int(gl_WorkGroupID.x); row < x.rows; row += int(gl_NumWorkGroups.x)) {
    // Less its first value, a flat patch is exactly zero, and leaves no rounding error for the norm to magnify.
    float origin = 0;
    float mean = 0;
    if (is_centred != 0) {
      origin = AT(branch, row, 0);
      for (int col = THREAD; col < x.cols; col += THREADS) mean += AT(branch, row, col) - origin;
      mean = group_sum(mean) / x.cols;
    }
    float squares = 0;
    for (int col = THREAD; col < x.cols; col += THREADS) {
      precise float value = AT(branch, row, col) - origin - mean;
      squares += value * value;
    }
    const float factor = norm_factor(norm, group_sum(squares), x.cols);
    for (int col = THREAD; col < x.cols; col += THREADS) {
      precise float centred = AT(branch, row, col) - origin - mean;
      float value = centred * factor * norm_weight(norm, col);
      if (bias != 0) value += Floats(bias).at[col];
      if (is_added != 0) value = (AT(x, row, col) + value) * scale;
      AT(x, row, col) = value;
    }
  }
}
