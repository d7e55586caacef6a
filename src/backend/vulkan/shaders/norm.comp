// Up to three norms of tensors of one shape, one after another: x = norm(branch) + bias, or
// x = (x + norm(branch)) * scale. A workgroup takes a row at a time, and a thread the same columns in each norm. A row
// that decodes has nothing to hide the latency of memory behind, so a thread asks for all its values at once.
#version 450
#include "common.glsl"

layout(local_size_x = 256) in;
#include "group_sum.glsl"

layout(constant_id = 0) const int kHeld = 2;             // At least the columns for each thread.
layout(constant_id = 1) const bool kIsCentred = false;  // Its mean comes off the branch first.

struct Stage {
  Address x;
  Address branch;  // May be x.
  Address weight;
  float epsilon;
  float scale;
};

layout(push_constant) uniform Args {
  Stage stages[3];
  Address bias;
  int rows;
  int cols;
  int x_stride;
  int branch_stride;
  int stage_count;
  int added;  // A bit for each stage.
};

void run(Stage stage, bool is_added, int row) {
  // What is not there is read from the branch and dropped, as a condition would keep the loads from overlapping.
  const Address x = stage.x + 4 * Address(row) * x_stride;
  const Address branch = stage.branch + 4 * Address(row) * branch_stride;
  const Address addends = is_added ? x : bias;
  vec3 held[kHeld];  // A value, its weight, and what is added to it.
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const int col = min(THREAD + i * THREADS, cols - 1);
    held[i] = vec3(Floats(branch).at[col], Floats(stage.weight != 0 ? stage.weight : branch).at[col],
                   Floats(addends != 0 ? addends : branch).at[col]);
  }
  if (kIsCentred) {
    // Less its first value, a flat patch is exactly zero, and leaves no rounding error for the norm to magnify.
    // lavapipe would make a load that all threads share even for a row past the last.
    const float origin = group_sum(THREAD == 0 ? held[0].x : 0);
    float mean = 0;
    [[unroll]] for (int i = 0; i < kHeld; ++i) mean += THREAD + i * THREADS < cols ? held[i].x - origin : 0;
    mean = group_sum(mean) / cols;
    [[unroll]] for (int i = 0; i < kHeld; ++i) {
      precise float centred = held[i].x - origin - mean;
      held[i].x = centred;
    }
  }
  float squares = 0;
  [[unroll]] for (int i = 0; i < kHeld; ++i) squares = add_square(squares, THREAD + i * THREADS < cols ? held[i].x : 0);
  const float factor = root_factor(group_sum(squares), cols, stage.epsilon);
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const vec2 terms = mix(vec2(1, 0), held[i].yz, bvec2(stage.weight != 0, addends != 0));
    const int col = THREAD + i * THREADS;
    if (col < cols) Floats(x).at[col] = normed_sum(held[i].x, factor, terms.x, terms.y, stage.scale);
  }
}

// Debian 12's glslc makes invalid code of a choice between whole structs of the push constants.
Stage stage_at(int i) {
  Stage stage = stages[0];
  if (i == 1) stage = stages[1];
  if (i == 2) stage = stages[2];
  return stage;
}

void main() {
  for (int row = int(gl_WorkGroupID.x); row < rows; row += int(gl_NumWorkGroups.x)) {
    [[dont_unroll]] for (int i = 0; i < stage_count; ++i) {
      run(stage_at(i), (added >> i & 1) != 0, row);
    }
  }
}
