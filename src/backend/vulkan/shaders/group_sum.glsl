// Include this after the size of the workgroup, which is a multiple of 16.

shared float group_parts[gl_WorkGroupSize.x];

// Every thread gives a part, and gets the sum.
float group_sum(float part) {
  barrier();
  group_parts[THREAD] = part;
  barrier();
  if (THREAD < 16) {
    [[unroll]] for (int i = 16; i < THREADS; i += 16) part += group_parts[THREAD + i];
    group_parts[THREAD] = part;
  }
  barrier();
  float sum = 0;
  [[unroll]] for (int i = 0; i < 16; ++i) sum += group_parts[i];
  return sum;
}
