// The attention of prompts on cooperative matrices, for heads of 256 or 512 values. A workgroup has kQueries queries of
// one KV head and one sequence. In each round, each of its eight subgroups scores kSide keys, and then sums an eighth
// of the values of all those keys. A subgroup brings what it reads through shared memory of its own, a strip of kSide
// tokens by 32 values at a time, so it seldom waits for the others.
#version 450
#include "cooperative.glsl"
#extension GL_KHR_shader_subgroup_shuffle : require
#include "../attend.glsl"

layout(constant_id = 1) const int kHeadDim = 256;  // Or 512.
const int kQueryMatrices = 512 / kHeadDim;

const int kQueries = kQueryMatrices * kSide;
const int kKeys = 8 * kSide;
const int kStrips = kHeadDim / 32;
const int kOwnStrips = kStrips / 8;
const int kStripMatrices = 32 / kSide;
const int kLoads = 4 * kSide / kLanes;    // For each thread, of a strip.
const int kAhead = 8;                     // Strips that are on their way.
const int kTeam = 8 * kLanes / kQueries;  // The threads that weigh the keys of one query.
const int kOwnQuads = kKeys / 4 / kTeam;

// In units of 16 bytes. Odd pitches keep the rows of a matrix on different banks.
const int kQuads = kSide / 4;
const int kQueryPitch = kHeadDim / 8 + 1;
const int kStripPitch = 5;
const int kWeightPitch = kKeys / 8 + 1;
const int kRoom = 2 * kSide * kQuads > kSide * kStripPitch ? 2 * kSide * kQuads + 1 : kSide * kStripPitch + 1;

shared uvec4 tile_queries[kQueries * kQueryPitch];
shared uvec4 rooms[8 * kRoom];  // For each subgroup: a strip, or float32 [kQueries, kSide].
shared uvec4 weights[kQueries * kWeightPitch];
shared uvec4 factors[kQueries * kQuads];  // One float for each query, repeated along its row.
shared Address value_addresses[kKeys];

Eight ahead[kAhead * kLoads];

// The last rows have the most keys, so they go first.
int first_row() { return int(gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x) * (kQueries / heads_per_task); }
int row_of(int query) { return first_row() + query / heads_per_task; }

// A subgroup's strips of values are those of its own columns, for each run of kSide keys.
void fetch_values(int strip) {
  [[unroll]] for (int i = 0; i < kLoads; ++i) {
    const Address head = value_addresses[strip / kOwnStrips * kSide + (LANE + i * kLanes) / 4];
    ahead[strip % kAhead * kLoads + i] = fetch(head, 4 * (SUBGROUP * kOwnStrips + strip % kOwnStrips) + LANE % 4);
  }
}

void fetch_keys(Address heads[kLoads], int strip) {
  [[unroll]] for (int i = 0; i < kLoads; ++i) {
    ahead[strip % kAhead * kLoads + i] = fetch(heads[i], 4 * strip + LANE % 4);
  }
}

void share(int strip) {
  subgroupBarrier();
  [[unroll]] for (int i = 0; i < kLoads; ++i) {
    const Eight eight = ahead[strip % kAhead * kLoads + i];
    rooms[SUBGROUP * kRoom + (LANE + i * kLanes) / 4 * kStripPitch + LANE % 4] =
        kBits == 16 ? eight : packed(unpacked(eight)[0], unpacked(eight)[1]);
  }
  subgroupBarrier();
}

void set_factor(int query, int member, float factor) {
  if (member < kQuads) factors[query * kQuads + member] = uvec4(floatBitsToUint(factor));
}

void main() {
  const int count = min(kQueries / heads_per_task, queries.rows - first_row()) * heads_per_task;
  for (int i = THREAD; i < kQueries * kHeadDim / 8; i += THREADS) {
    const int query = min(i / (kHeadDim / 8), count - 1);
    Quads eight = Quads(address_of(queries, row_of(query), head_of(query) * kHeadDim + i % (kHeadDim / 8) * 8));
    tile_queries[i / (kHeadDim / 8) * kQueryPitch + i % (kHeadDim / 8)] = packed(eight.at[0], eight.at[1]);
  }
  const int kv_head = head_of(0) / heads_per_kv_head;
  const Row row = Rows(rows).at[first_row()];
  const int end_key = Rows(rows).at[row_of(count - 1)].end_key;
  const int query = (SUBGROUP * kLanes + LANE) / kTeam;
  const int member = LANE % kTeam;
  const Row own_row = Rows(rows).at[row_of(min(query, count - 1))];
  float highest = kNoScore;
  float total = 0;

  const int kColMatrices = kOwnStrips * kStripMatrices;
  Sums sums[kQueryMatrices * kColMatrices];
  [[unroll]] for (int i = 0; i < kQueryMatrices * kColMatrices; ++i) sums[i] = Sums(0);
  for (int first = row.first_key; first < end_key; first += kKeys) {
    // The last key stands in for those after it, which may hold anything.
    Address heads[kLoads];
    [[unroll]] for (int i = 0; i < kLoads; ++i) {
      const int position = min(first + SUBGROUP * kSide + (LANE + i * kLanes) / 4, end_key - 1);
      heads[i] = locate(keys, row, first_row(), kv_head, position);
    }
    [[unroll]] for (int strip = 0; strip < kAhead; ++strip) fetch_keys(heads, strip);
    barrier();
    if (THREAD < kKeys) {
      value_addresses[THREAD] = locate(values, row, first_row(), kv_head, min(first + THREAD, end_key - 1));
    }

    Sums scores[kQueryMatrices];
    [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) scores[q] = Sums(0);
    [[unroll]] for (int strip = 0; strip < kStrips; ++strip) {
      share(strip);
      if (strip + kAhead < kStrips) fetch_keys(heads, strip + kAhead);
      [[unroll]] for (int eight = 0; eight < 4; eight += kSide / 8) {
        Right right;
        coopMatLoad(right, rooms, SUBGROUP * kRoom + eight, kStripPitch, BY_COLUMNS);
        [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
          Left left;
          coopMatLoad(left, tile_queries, q * kSide * kQueryPitch + 4 * strip + eight, kQueryPitch, BY_ROWS);
          scores[q] = coopMatMulAdd(left, right, scores[q]);
        }
      }
    }
    subgroupBarrier();
    [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
      coopMatStore(scores[q], rooms, SUBGROUP * kRoom + q * kSide * kQuads, kQuads, BY_ROWS);
    }
    barrier();
    [[unroll]] for (int strip = 0; strip < kAhead; ++strip) fetch_values(strip);

    vec4 own[kOwnQuads];
    bvec4 is_seen[kOwnQuads];
    float most = highest;
    [[unroll]] for (int i = 0; i < kOwnQuads; ++i) {
      const int quad = member * kOwnQuads + i;
      const ivec4 distances = first + 4 * quad + ivec4(0, 1, 2, 3) - own_row.first_key;
      is_seen[i] = lessThan(uvec4(distances), uvec4(own_row.end_key - own_row.first_key));
      own[i] = uintBitsToFloat(rooms[quad / kQuads * kRoom + query * kQuads + quad % kQuads]);
      own[i] = mix(vec4(kNoScore), own[i], is_seen[i]);
      most = max(most, max(max(own[i].x, own[i].y), max(own[i].z, own[i].w)));
    }
    [[unroll]] for (int i = 1; i < kTeam; i *= 2) most = max(most, subgroupShuffleXor(most, i));
    const float fade = exp(highest - most);
    highest = most;
    total *= fade;
    set_factor(query, member, fade);
    [[unroll]] for (int i = 0; i < kOwnQuads; ++i) {
      own[i] = mix(vec4(0), exp(own[i] - most), is_seen[i]);
      total += own[i].x + own[i].y + own[i].z + own[i].w;
    }
    [[unroll]] for (int i = 0; i < kOwnQuads / 2; ++i) {
      weights[query * kWeightPitch + member * kOwnQuads / 2 + i] = packed(own[2 * i], own[2 * i + 1]);
    }
    barrier();

    [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
      Sums fades;
      coopMatLoad(fades, factors, q * kSide * kQuads, kQuads, BY_ROWS);
      [[unroll]] for (int c = 0; c < kColMatrices; ++c) sums[q * kColMatrices + c] *= fades;
    }
    [[unroll]] for (int strip = 0; strip < kStrips; ++strip) {
      share(strip);
      if (strip + kAhead < kStrips) fetch_values(strip + kAhead);
      Left left[kQueryMatrices];
      [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
        coopMatLoad(left[q], weights, q * kSide * kWeightPitch + strip / kOwnStrips * kSide / 8, kWeightPitch, BY_ROWS);
      }
      [[unroll]] for (int c = 0; c < kStripMatrices; ++c) {
        Right right;
        coopMatLoad(right, rooms, SUBGROUP * kRoom + c * kSide / 8, kStripPitch, BY_ROWS);
        [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
          const int at = q * kColMatrices + strip % kOwnStrips * kStripMatrices + c;
          sums[at] = coopMatMulAdd(left[q], right, sums[at]);
        }
      }
    }
  }

  [[unroll]] for (int i = 1; i < kTeam; i *= 2) total += subgroupShuffleXor(total, i);
  barrier();
  set_factor(query, member, 1 / total);
  barrier();
  [[unroll]] for (int c = 0; c < kColMatrices; ++c) {
    subgroupBarrier();
    [[unroll]] for (int q = 0; q < kQueryMatrices; ++q) {
      coopMatStore(sums[q * kColMatrices + c], rooms, SUBGROUP * kRoom + q * kSide * kQuads, kQuads, BY_ROWS);
    }
    subgroupBarrier();
    [[dont_unroll]] for (int item = LANE; item < count * kQuads; item += kLanes) {
      const int col = head_of(item / kQuads) * kHeadDim + (SUBGROUP * kColMatrices + c) * kSide + item % kQuads * 4;
      OutQuads(address_of(result, row_of(item / kQuads), col)).at[0] =
          uintBitsToFloat(rooms[SUBGROUP * kRoom + item]) * uintBitsToFloat(factors[item]);
    }
  }
}
