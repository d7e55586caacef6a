// Backend::choose_tokens. A workgroup takes a row.
#version 450
#include "common.glsl"
#include "merit.glsl"

layout(local_size_x = 256) in;

layout(push_constant) uniform Args {
  Tensor logits;
  Address ids;
};

// A merit above the complement of its id, so that the greatest wins.
shared uint64_t bests[256];

void main() {
  const int row = int(gl_WorkGroupID.x);
  uint64_t best = 0;
  for (int id = THREAD; id < logits.cols; id += THREADS) {
    best = max(best, packUint2x32(uvec2(~id, merit(AT(logits, row, id)))));
  }
  bests[THREAD] = best;
  barrier();
  if (THREAD != 0) return;
  for (int i = 1; i < THREADS; ++i) best = max(best, bests[i]);
  Ints(ids).at[row] = int(~uint(best));
}
