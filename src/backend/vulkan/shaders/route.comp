// Backend::route. A workgroup takes a row.
#version 450
#include "common.glsl"
#include "merit.glsl"

layout(local_size_x = 128) in;

layout(push_constant) uniform Args {
  Tensor scores;
  Address expert_scales;
  Address experts;
  Address weights;
  int rows;
  int per_row;
};

shared int best[16];
shared float best_scores[16];

void main() {
  const int row = int(gl_WorkGroupID.x);
  for (int expert = THREAD; expert < scores.cols; expert += THREADS) {
    const int rank = rank_of(scores, row, expert);
    if (rank >= per_row) continue;
    best[rank] = expert;
    best_scores[rank] = AT(scores, row, expert);
  }
  barrier();
  if (THREAD >= per_row) return;
  float total = 0;
  for (int rank = 0; rank < per_row; ++rank) total += exp(best_scores[rank] - best_scores[0]);
  const int expert = best[THREAD];
  Ints(experts).at[row * per_row + THREAD] = expert;
  Floats(weights).at[row * per_row + THREAD] =
      exp(best_scores[THREAD] - best_scores[0]) / total * Floats(expert_scales).at[expert];
}
