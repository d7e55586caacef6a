// The attention of prompts, with a running softmax. A workgroup has up to kQueries queries of one KV head and one
// sequence, and reads their keys a block at a time.
#version 450
#include "attend.glsl"

layout(local_size_x = 256) in;

layout(constant_id = 1) const int kQueries = 16;  // Or 8, for heads of more than 256.

shared vec4 own_queries[1024];               // [head_dim / 4, kQueries]
shared float weights[kBlockTokens * 16];     // [keys, kQueries]: scores, and then their weights.
shared Address value_addresses[kBlockTokens];
shared ivec2 keys_seen[16];
shared float highest[16];
shared float fades[16];

// Eight values of a head.
mat2x4 load(Address head, int piece) {
  if (kBits != 32) return unpacked(fetch(head, piece));
  mat2x4 floats;
  [[unroll]] for (int i = 0; i < 8; ++i) floats[i / 4][i % 4] = Floats(head).at[8 * piece + i];
  return floats;
}

Row row_at(int index) {
  Row row = Row(0ul, 0, index, 0, key_count, 0, 0);
  if (rows != 0) row = Rows(rows).at[index];
  return row;
}

int first_row() { return int(gl_WorkGroupID.x) * (kQueries / heads_per_task); }
int row_of(int query) { return first_row() + query / heads_per_task; }

void load_queries(int count) {
  for (int i = THREAD; i < head_dim / 4 * kQueries; i += THREADS) {
    const int query = min(i % kQueries, count - 1);
    Floats four = Floats(address_of(queries, row_of(query), head_of(query) * head_dim + i / kQueries * 4));
    own_queries[i] = vec4(four.at[0], four.at[1], four.at[2], four.at[3]);
  }
  if (THREAD < kQueries) {
    const Row row = row_at(row_of(min(THREAD, count - 1)));
    keys_seen[THREAD] = ivec2(row.first_key, row.end_key);
    highest[THREAD] = kNoScore;
  }
  barrier();
}

// Leaves the weights of a block's keys, and what the earlier ones fade by. Four threads take each key.
void weigh(int position, Address key, int count) {
  float scores[4] = {0, 0, 0, 0};
  for (int piece = 0; key != 0 && piece < head_dim / 8; ++piece) {
    const mat2x4 eight = load(key, piece);
    [[unroll]] for (int i = 0; i < kQueries / 4; ++i) {
      if (4 * i >= count) continue;
      const int at = 2 * piece * kQueries + 4 * i + THREAD % 4;
      scores[i] = add_dot(add_dot(scores[i], eight[0], own_queries[at]), eight[1], own_queries[at + kQueries]);
    }
  }
  bool is_seen[4];
  [[unroll]] for (int i = 0; i < kQueries / 4; ++i) {
    const int query = 4 * i + THREAD % 4;
    is_seen[i] = position >= keys_seen[query].x && position < keys_seen[query].y;
    weights[THREAD / 4 * kQueries + query] = is_seen[i] ? scores[i] : kNoScore;
  }
  barrier();
  if (THREAD < kQueries) {
    float most = highest[THREAD];
    for (int i = 0; i < kBlockTokens; ++i) most = max(most, weights[i * kQueries + THREAD]);
    fades[THREAD] = exp(highest[THREAD] - most);
    highest[THREAD] = most;
  }
  barrier();
  [[unroll]] for (int i = 0; i < kQueries / 4; ++i) {
    const int query = 4 * i + THREAD % 4;
    weights[THREAD / 4 * kQueries + query] = is_seen[i] ? exp(scores[i] - highest[query]) : 0;
  }
  barrier();
}

void store(int query, int piece, mat2x4 sums, float total) {
  const Address address = address_of(result, row_of(query), head_of(query) * head_dim);
  [[unroll]] for (int i = 0; i < 8; ++i) Floats(address).at[8 * piece + i] = sums[i / 4][i % 4] / total;
}

void main() {
  const int count = min(kQueries / heads_per_task, queries.rows - first_row()) * heads_per_task;
  const int kv_head = head_of(0) / heads_per_kv_head;
  const Row row = row_at(first_row());
  const int end_key = row_at(row_of(count - 1)).end_key;
  int first = row.first_key / kBlockTokens * kBlockTokens;
  load_queries(count);

  // A thread sums eight values for two queries.
  const int piece = THREAD % (512 / kQueries);
  const int query = THREAD / (512 / kQueries) * 2;
  const bool sums_values = 8 * piece < head_dim && query < count;
  mat2x4 sums[2] = {mat2x4(0), mat2x4(0)};
  vec2 totals = vec2(0);
  for (; first < end_key; first += kBlockTokens) {
    const int position = first + THREAD / 4;
    Address key = 0;
    if (position >= row.first_key && position < end_key) {
      key = locate(keys, row, first_row(), kv_head, position);
      if (THREAD % 4 == 0) value_addresses[THREAD / 4] = locate(values, row, first_row(), kv_head, position);
    }
    weigh(position, key, count);
    if (sums_values) {
      sums[0] *= fades[query];
      sums[1] *= fades[query + 1];
      totals *= vec2(fades[query], fades[query + 1]);
      for (int i = max(row.first_key - first, 0); i < min(end_key - first, kBlockTokens); ++i) {
        const vec2 pair = vec2(weights[i * kQueries + query], weights[i * kQueries + query + 1]);
        const mat2x4 eight = load(value_addresses[i], piece);
        sums[0] += eight * pair.x;
        sums[1] += eight * pair.y;
        totals += pair;
      }
    }
    barrier();
  }
  if (sums_values) store(query, piece, sums[0], totals.x);
  if (sums_values && query + 1 < count) store(query + 1, piece, sums[1], totals.y);
}
