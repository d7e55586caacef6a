// Lists the choices that went to each expert, for the long product. Their order does not change its results.
#version 450
#include "common.glsl"

layout(local_size_x = 256) in;

layout(push_constant) uniform Args {
  Address experts;  // [choices]
  Address lists;    // [experts, list_stride]: a count, and so many choices.
  int choices;
  int list_stride;
};

shared int listed;

void main() {
  const int expert = int(gl_WorkGroupID.x);
  Ints list = Ints(lists + 4 * Address(expert) * list_stride);
  if (THREAD == 0) listed = 0;
  barrier();
  for (int choice = THREAD; choice < choices; choice += THREADS) {
    if (Ints(experts).at[choice] != expert) continue;
    const int place = 1 + atomicAdd(listed, 1);
    if (place < list_stride) list.at[place] = choice;
  }
  barrier();
  if (THREAD == 0) list.at[0] = min(listed, list_stride - 1);
}
