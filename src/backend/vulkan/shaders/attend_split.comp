// Attention for a row that decodes. A workgroup has one or two heads of the row, and each layer of the grid takes some
// of its blocks of keys. Few workgroups run, so a thread asks for all it needs of a block before it uses any.
#version 450
#include "common.glsl"
#include "kv.glsl"

layout(local_size_x = 256) in;

layout(constant_id = 1) const int kHeads = 2;
layout(constant_id = 2) const int kPieces = 32;  // A power of two from 8 to 64, and at least head_dim / 8.

layout(push_constant) uniform Args {
  Tensor queries;  // These, the norm's weights and the angles are aligned to 16 bytes.
  Norm norm;       // If it is on, the queries have still to be normed and turned.
  Address angles;
  Address rows;
  Address splits;
  uint key_place;  // In a block.
  uint value_place;
  uint row_stride;
  int head_dim;
  int heads_per_kv_head;
  int pairs;
};

const int kLoads = kPieces / 4;        // For each thread, of a block's keys or of its values.
const int kKeyGroups = 256 / kPieces;  // The threads that sum each piece of the values.

shared vec4 split_queries[kHeads * 2 * kPieces];
shared float query_squares[kHeads * 2 * kPieces];
shared float score_parts[kHeads * 256];
shared float scores[kHeads * kBlockTokens];
shared float weights[kHeads * kBlockTokens];
shared vec4 value_parts[kHeads * 512];
shared float total_parts[kHeads * kKeyGroups];

// A quad of a head, as heads.comp would leave it but for the norm's factor, and the sum of its squares before.
vec4 prepare(Address head, int index, int quad, out float squares) {
  const int pieces = head_dim / 8;
  const bool is_later = quad >= pieces;
  const int first = is_later ? quad - pieces : quad;
  const int partner = is_later ? first : quad + pieces;
  const bool turns = norm.is_on != 0 && 4 * first < pairs;
  Quads values = Quads(head);
  Quads gains = Quads(norm.weight != 0 ? norm.weight : head);
  Quads cosines = Quads(turns ? angles + 8 * index * pairs : head);
  squares = dot(values.at[quad], values.at[quad]);
  const vec4 own = values.at[quad] * mix(vec4(1), gains.at[quad], bvec4(norm.weight != 0));
  const vec4 other = values.at[partner] * mix(vec4(1), gains.at[partner], bvec4(norm.weight != 0));
  const vec4 sines = cosines.at[turns ? first + pairs / 4 : 0];
  return mix(own, own * cosines.at[first] + other * (is_later ? sines : -sines), bvec4(turns));
}

void main() {
  const int index = int(gl_WorkGroupID.x);
  const int pieces = head_dim / 8;
  const int first_head = int(gl_WorkGroupID.y) * kHeads;
  const int kv_head = first_head / heads_per_kv_head;
  const Row row = Rows(rows).at[index];
  int first = (row.first_key / kBlockTokens + int(gl_WorkGroupID.z) * blocks_per_split(row)) * kBlockTokens;
  const int end_key = min(row.end_key, first + blocks_per_split(row) * kBlockTokens);
  if (first >= end_key) return;

  // A thread has one quad of one head: of the queries now, and of the result at the end.
  const int own_head = min(THREAD / (2 * kPieces), kHeads - 1);
  const int quad = THREAD % (2 * kPieces);
  const Address head = address_of(queries, index, (first_head + own_head) * head_dim);
  float own_squares;
  const vec4 own_query = prepare(head, index, min(quad, 2 * pieces - 1), own_squares);

  float highest[kHeads];
  float totals[kHeads];
  mat2x4 sums[kHeads];
  [[unroll]] for (int h = 0; h < kHeads; ++h) {
    highest[h] = kNoScore;
    totals[h] = 0;
    sums[h] = mat2x4(0);
  }
  for (; first < end_key; first += kBlockTokens) {
    // A key that the row does not see may hold anything, so the nearest that it sees is read in its place.
    const ivec2 seen = ivec2(max(row.first_key - first, 0), min(end_key - first, kBlockTokens) - 1);
    const Address head_rows = cached(Plane(0ul, 0, 0, row_stride), row, kv_head, first);
    const Address key = head_rows + (key_place + clamp(THREAD / 4, seen.x, seen.y) * row_stride);
    Eight own_keys[kLoads];
    Eight own_values[kLoads];
    [[unroll]] for (int i = 0; i < kLoads; ++i) own_keys[i] = fetch(key, min(4 * i + THREAD % 4, pieces - 1));
    [[unroll]] for (int i = 0; i < kLoads; ++i) {
      const int token = clamp(i * kKeyGroups + THREAD / kPieces, seen.x, seen.y);
      own_values[i] = fetch(head_rows + (value_place + token * row_stride), min(THREAD % kPieces, pieces - 1));
    }
    if (THREAD < kHeads * 2 * kPieces) {
      split_queries[THREAD] = quad < 2 * pieces ? own_query : vec4(0);
      query_squares[THREAD] = quad < 2 * pieces ? own_squares : 0;
    }
    barrier();

    [[unroll]] for (int h = 0; h < kHeads; ++h) {
      vec2 parts = vec2(0);
      [[unroll]] for (int i = 0; i < kLoads; ++i) {
        const int at = 2 * (h * kPieces + 4 * i + THREAD % 4);
        const mat2x4 eight = unpacked(own_keys[i]);
        parts = vec2(add_dot(parts.x, eight[0], split_queries[at]), add_dot(parts.y, eight[1], split_queries[at + 1]));
      }
      score_parts[256 * h + THREAD] = parts.x + parts.y;
    }
    barrier();
    const int token = THREAD % kBlockTokens;
    const bool is_seen = token >= seen.x && token <= seen.y;
    float score = 0;
    if (THREAD < kHeads * kBlockTokens) {
      [[unroll]] for (int i = 0; i < 4; ++i) score += score_parts[4 * THREAD + i];
      vec4 squares = vec4(0);
      for (int i = 0; i < 2 * kPieces; i += 4) {
        const int at = THREAD / kBlockTokens * 2 * kPieces + i;
        squares += vec4(query_squares[at], query_squares[at + 1], query_squares[at + 2], query_squares[at + 3]);
      }
      score *= norm_factor(norm, squares.x + squares.y + squares.z + squares.w, head_dim);
      scores[THREAD] = score;
    }
    barrier();
    [[unroll]] for (int h = 0; h < kHeads; ++h) {
      vec4 most = vec4(highest[h]);
      for (int i = h * kBlockTokens; i < (h + 1) * kBlockTokens; i += 4) {
        most = max(most, vec4(scores[i], scores[i + 1], scores[i + 2], scores[i + 3]));
      }
      most.x = max(max(most.x, most.y), max(most.z, most.w));
      const float fade = exp(highest[h] - most.x);
      highest[h] = most.x;
      sums[h] *= fade;
      totals[h] *= fade;
      if (THREAD / kBlockTokens == h) weights[THREAD] = is_seen ? exp(score - most.x) : 0;
    }
    barrier();
    [[unroll]] for (int i = 0; i < kLoads; ++i) {
      const mat2x4 eight = unpacked(own_values[i]);
      [[unroll]] for (int h = 0; h < kHeads; ++h) {
        const float weight = weights[h * kBlockTokens + i * kKeyGroups + THREAD / kPieces];
        sums[h] += eight * weight;
        totals[h] += weight;
      }
    }
  }

  [[unroll]] for (int h = 0; h < kHeads; ++h) {
    value_parts[512 * h + 2 * THREAD] = sums[h][0];
    value_parts[512 * h + 2 * THREAD + 1] = sums[h][1];
    if (THREAD % kPieces == 0) total_parts[h * kKeyGroups + THREAD / kPieces] = totals[h];
  }
  barrier();
  if (THREAD >= kHeads * 2 * kPieces || quad >= 2 * pieces) return;
  vec4 sum = vec4(0);
  float total = 0;
  [[unroll]] for (int i = 0; i < kKeyGroups; ++i) {
    sum += value_parts[512 * own_head + 2 * kPieces * i + quad];
    total += total_parts[own_head * kKeyGroups + i];
  }
  const int number = index * int(gl_NumWorkGroups.y) * kHeads + first_head + own_head;
  Floats split = Floats(split_address(splits, number, int(gl_WorkGroupID.z), head_dim));
  [[unroll]] for (int i = 0; i < 4; ++i) split.at[4 * quad + i] = sum[i];
  if (quad != 0) return;
  split.at[head_dim] = own_head == 0 ? highest[0] : highest[kHeads - 1];
  split.at[head_dim + 1] = total;
}
