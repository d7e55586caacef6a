// Backend::route. A workgroup takes a row at a time.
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

void main() {
  for (int row = int(gl_WorkGroupID.x); row < rows; row += int(gl_NumWorkGroups.x)) {
    for (int expert = THREAD; expert < scores.cols; expert += THREADS) {
      const int rank = rank_of(scores, row, expert);
      if (rank < per_row) best[rank] = expert;
    }
    barrier();
    if (THREAD < per_row) {
      const float highest = AT(scores, row, best[0]);
      float total = 0;
      for (int rank = 0; rank < per_row; ++rank) total += exp(AT(scores, row, best[rank]) - highest);
      const int expert = best[THREAD];
      Ints(experts).at[row * per_row + THREAD] = expert;
      Floats(weights).at[row * per_row + THREAD] =
          exp(AT(scores, row, expert) - highest) / total * Floats(expert_scales).at[expert];
    }
    barrier();
  }
}
