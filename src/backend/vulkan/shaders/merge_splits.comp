// Joins what the splits of attend_split.comp found, in order. A thread takes one value of one head.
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
  float highest = kNoScore;
  float sum = 0;
  float total = 0;
  for (int first = 0; first < count; first += 4) {
    vec3 found[4];  // A value, the highest score, and the total of the weights.
    float most = highest;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      Floats split = Floats(split_address(splits, query, min(first + i, count - 1), head_dim));
      found[i] = vec3(split.at[col % head_dim], split.at[head_dim], split.at[head_dim + 1]);
      most = max(most, found[i].y);
    }
    sum *= exp(highest - most);
    total *= exp(highest - most);
    highest = most;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const float fade = first + i < count ? exp(found[i].y - most) : 0;
      sum += found[i].x * fade;
      total += found[i].z * fade;
    }
  }
  AT(result, index, col) = sum / total;
}
