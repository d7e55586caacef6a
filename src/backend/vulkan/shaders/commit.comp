// Copies keys or values from flight to the caches. A workgroup takes one head of a row at a time.
#version 450
#include "common.glsl"
#include "kv.glsl"

layout(local_size_x = 64) in;

layout(push_constant) uniform Args {
  Address rows;
  Plane plane;
  int count;
};

void main() {
  const int kv_head = int(gl_WorkGroupID.y);
  for (int index = int(gl_WorkGroupID.x); index < count; index += int(gl_NumWorkGroups.x)) {
    const Row row = Rows(rows).at[index];
    if (row.position < max(row.first_in_flight, row.first_stored)) continue;
    Ints from = Ints(locate(plane, row, index, kv_head, row.position));
    Ints to = Ints(cached(plane, row, kv_head, row.position));
    for (int i = THREAD; i < plane.row_stride / 4; i += THREADS) to.at[i] = from.at[i];
  }
}
