// Backend::choose_tokens. A workgroup takes a row.
#version 450
#include "common.glsl"
#include "merit.glsl"

layout(local_size_x = 256) in;

layout(push_constant) uniform Args {
  Tensor logits;
  Address ids;
};

// A merit, and an id.
shared uvec2 bests[256];

uvec2 better(uvec2 a, uvec2 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

void main() {
  const int row = int(gl_WorkGroupID.x);
  uvec2 best = uvec2(0);
  for (int id = THREAD; id < logits.cols; id += THREADS) best = better(best, uvec2(merit(AT(logits, row, id)), id));
  bests[THREAD] = best;
  barrier();
  if (THREAD != 0) return;
  for (int i = 1; i < THREADS; ++i) best = better(best, bests[i]);
  Ints(ids).at[row] = int(best.y);
}
