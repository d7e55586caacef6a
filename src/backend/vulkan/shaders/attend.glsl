// What the kernels for the attention of prompts share.
#include "common.glsl"
#include "kv.glsl"

layout(push_constant) uniform Args {
  Tensor queries;
  Tensor result;  // May be the queries.
  Address rows;   // 0 if each row sees all `key_count` keys, which are in flight.
  Plane keys;
  Plane values;
  int head_dim;
  int heads_per_kv_head;
  int heads_per_task;
  int key_count;
};

// Of the workgroup's queries, which are its heads of one row, then of the next.
int head_of(int query) { return int(gl_WorkGroupID.y) * heads_per_task + query % heads_per_task; }
