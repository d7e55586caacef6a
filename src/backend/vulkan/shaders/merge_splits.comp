// Joins what the splits of attend.comp found, in order. A thread takes one value of one head.
#version 450
#include "common.glsl"
#include "kv.glsl"

layout(local_size_x = 64) in;

layout(push_constant) uniform Args {
  Tensor result;
  Address rows;
  Address splits;
  int head_dim;
};

void main() {
  const int index = int(gl_WorkGroupID.y);
  const int col = int(gl_GlobalInvocationID.x);
  if (col >= result.cols) return;
  const Row row = Rows(rows).at[index];
  const int count = divide_up(blocks_seen(row), blocks_per_split(row));
  const int query = (index * result.cols + col) / head_dim;
  float highest = Floats(split_address(splits, query, 0, head_dim)).at[head_dim];
  for (int i = 1; i < count; ++i) {
    highest = max(highest, Floats(split_address(splits, query, i, head_dim)).at[head_dim]);
  }
  float sum = 0;
  float total = 0;
  for (int i = 0; i < count; ++i) {
    Floats split = Floats(split_address(splits, query, i, head_dim));
    const float fade = exp(split.at[head_dim] - highest);
    sum += split.at[col % head_dim] * fade;
    total += split.at[head_dim + 1] * fade;
  }
  AT(result, index, col) = sum / total;
}
