// Gives -infinity to the tokens of the clusters that a row did not choose. A thread takes one cluster.
#version 450
#include "common.glsl"
#include "merit.glsl"

layout(local_size_x = 64) in;

layout(push_constant) uniform Args {
  Tensor scores;
  Tensor logits;
  Address tokens;
  int chosen;
};

void main() {
  const int row = int(gl_WorkGroupID.y);
  const int cluster = int(gl_GlobalInvocationID.x);
  if (cluster >= scores.cols || rank_of(scores, row, cluster) < chosen) return;
  const int size = logits.cols / scores.cols;
  Ints bits = Ints(address_of(logits, row, 0));
  for (int i = 0; i < size; ++i) bits.at[Ints(tokens).at[cluster * size + i]] = int(0xff800000u);
}
