// TowerOps::attend_recent. A workgroup takes one head of a row at a time.
#version 450
#include "common.glsl"

layout(local_size_x = 64) in;
#include "group_sum.glsl"

layout(push_constant) uniform Args {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor by_distance;
  int head_dim;
  float cap;
};

// The thread's share of a head, which has at most 256 values.
vec4 share_of(Tensor tensor, int row) {
  vec4 share = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (THREAD + i * THREADS < head_dim) share[i] = AT(tensor, row, gl_WorkGroupID.y * head_dim + THREAD + i * THREADS);
  }
  return share;
}

void main() {
  for (int row = int(gl_WorkGroupID.x); row < queries.rows; row += int(gl_NumWorkGroups.x)) {
    const vec4 query = share_of(queries, row);
    float highest = -cap;
    float total = 0;
    vec4 sums = vec4(0);
    for (int back = 0; back < min(row + 1, by_distance.rows); ++back) {
      const float product = group_sum(dot(query, share_of(keys, row - back) + share_of(by_distance, back)));
      const float score = cap * (2 * sigmoid(2 * product / cap) - 1);
      const float most = max(highest, score);
      total = total * exp(highest - most) + exp(score - most);
      sums = sums * exp(highest - most) + share_of(values, row - back) * exp(score - most);
      highest = most;
    }
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const int own = THREAD + i * THREADS;
      if (own < head_dim) AT(queries, row, gl_WorkGroupID.y * head_dim + own) = sums[i] / total;
    }
  }
}
