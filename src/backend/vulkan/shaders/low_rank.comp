// The two halves of Backend::add_low_rank: inner = norm(x) · aᵀ, with a workgroup for each value; and
// result += scale * inner · b, with a thread for each.
#version 450
#include "common.glsl"

layout(local_size_x = 64) in;  // LowRank::kBlockOutputs
#include "group_sum.glsl"

layout(constant_id = 0) const int kExpands = 0;

layout(push_constant) uniform Args {
  Tensor x;
  Norm norm;
  Tensor inner;
  Tensor result;
  Address a;
  Address b;
  int rank;
  float scale;
};

float half_at(Address array, int index) { return unpackHalf2x16(Words(array).at[index / 2] >> (index % 2 * 16)).x; }

void shrink(int row, int k) {
  float sum = 0;
  float squares = 0;
  for (int col = THREAD; col < x.cols; col += THREADS) {
    const float value = AT(x, row, col);
    squares += value * value;
    sum += value * norm_weight(norm, col) * half_at(a, k * x.cols + col);
  }
  sum = group_sum(sum) * norm_factor(norm, group_sum(squares), x.cols);
  if (THREAD == 0) AT(inner, row, k) = sum;
}

void expand(int row, int block) {
  const int col = block * THREADS + THREAD;
  if (col >= result.cols) return;
  float sum = 0;
  for (int k = 0; k < rank; ++k) sum += AT(inner, row, k) * half_at(b, (block * rank + k) * THREADS + THREAD);
  AT(result, row, col) += sum * scale;
}

void main() {
  if (kExpands != 0) {
    expand(int(gl_WorkGroupID.y), int(gl_WorkGroupID.x));
  } else {
    shrink(int(gl_WorkGroupID.y), int(gl_WorkGroupID.x));
  }
}
