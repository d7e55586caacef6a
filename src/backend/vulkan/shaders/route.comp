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

shared uint merits[128];
shared float best_scores[16];
shared float best_scales[16];

void main() {
  const int row = int(gl_WorkGroupID.x);
  for (int first = 0; first < scores.cols; first += THREADS) {
    const int expert = first + THREAD;
    const float score = AT(scores, row, min(expert, scores.cols - 1));
    const float scale = Floats(expert_scales).at[min(expert, scores.cols - 1)];
    int rank = 0;
    for (int other = 0; other < scores.cols; other += THREADS) {
      barrier();
      merits[THREAD] = other + THREAD < scores.cols ? merit(AT(scores, row, other + THREAD)) : 0;
      barrier();
      for (int i = 0; i < THREADS; ++i) rank += merits[i] > merit(score) - (other + i < expert ? 1 : 0) ? 1 : 0;
    }
    if (expert < scores.cols && rank < per_row) {
      Ints(experts).at[row * per_row + rank] = expert;
      best_scores[rank] = score;
      best_scales[rank] = scale;
    }
  }
  barrier();
  if (THREAD >= per_row) return;
  float total = 0;
  for (int rank = 0; rank < per_row; ++rank) total += exp(best_scores[rank] - best_scores[0]);
  Floats(weights).at[row * per_row + THREAD] = exp(best_scores[THREAD] - best_scores[0]) / total * best_scales[THREAD];
}
