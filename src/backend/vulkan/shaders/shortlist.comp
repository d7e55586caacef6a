// Finds a short list that holds the best `wanted` logits of a row, in two passes. A workgroup takes every 256th logit,
// as likely tokens often have neighbouring ids. The first pass finds the best of each such share. The `wanted`-th best
// of those is a floor, and the second pass lists every logit that reaches it.
#version 450
#include "common.glsl"
#include "merit.glsl"

layout(local_size_x = 256) in;

const int kShares = 256;
const int kRoom = 7;

layout(push_constant) uniform Args {
  Address logits;
  Address share_bests;  // [kShares]
  Address lists;        // For each share: a count, a word of padding, and up to kRoom Candidates in any order.
  int count;
  int wanted;
  int is_second_pass;
};

shared uint merits[kShares];
shared uint floor_merit;
shared int better_shares;
shared int listed;

void main() {
  const int share = int(gl_WorkGroupID.x);
  const int first = THREAD * kShares + share;
  if (THREAD == 0) {
    floor_merit = 0;
    better_shares = 0;
    listed = 0;
  }
  if (is_second_pass != 0) merits[THREAD] = uint(Ints(share_bests).at[THREAD]);
  barrier();
  if (is_second_pass == 0) {
    uint best = 0;
    for (int id = first; id < count; id += THREADS * kShares) best = max(best, merit(Floats(logits).at[id]));
    atomicMax(floor_merit, best);
    barrier();
    if (THREAD == 0) Ints(share_bests).at[share] = int(floor_merit);
    return;
  }

  if (merits[THREAD] > merits[share]) atomicAdd(better_shares, 1);
  barrier();
  const bool has_any = better_shares < wanted;
  int as_good = 0;
  for (int i = 0; has_any && i < kShares; ++i) as_good += merits[i] >= merits[THREAD] ? 1 : 0;
  if (as_good >= wanted) atomicMax(floor_merit, merits[THREAD]);
  barrier();
  Ints list = Ints(lists + 8 * (1 + kRoom) * share);
  for (int id = first; has_any && id < count; id += THREADS * kShares) {
    const float logit = Floats(logits).at[id];
    if (merit(logit) < floor_merit) continue;
    const int place = atomicAdd(listed, 1);
    if (place >= kRoom) continue;
    list.at[2 + 2 * place] = id;
    list.at[3 + 2 * place] = floatBitsToInt(logit);
  }
  barrier();
  if (THREAD == 0) list.at[0] = listed;
}
