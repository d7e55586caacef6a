// Include this after the size of the workgroup.

shared float group_parts[gl_WorkGroupSize.x];

// Every thread gives a part, and gets the sum.
float group_sum(float part) {
  barrier();
  group_parts[THREAD] = part;
  barrier();
  if (THREAD < 8) {
    for (int i = THREAD + 8; i < THREADS; i += 8) part += group_parts[i];
    group_parts[THREAD] = part;
  }
  barrier();
  float sum = 0;
  [[unroll]] for (int i = 0; i < 8; ++i) sum += group_parts[i];
  return sum;
}
