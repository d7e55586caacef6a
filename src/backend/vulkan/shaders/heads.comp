// Brings heads to the form in which attention reads them, and its results back from that form. A workgroup takes one
// head of one row. cpu/head_layout.cpp explains the joined and the quantised forms; here a group's codes are in order.
#version 450
#include "common.glsl"
#include "kv.glsl"

layout(local_size_x = 64) in;
#include "group_sum.glsl"

const int kQuery = 0, kKey = 1, kValue = 2, kResult = 3;

layout(push_constant) uniform Args {
  Tensor x;
  Norm norm;
  Address rows;
  Address angles;      // [rows, 2, pairs]: cosines, and sines.
  Address key_weight;  // 0 unless keys and values are joined.
  Plane plane;
  int role;
  int head_dim;
  int pairs;
  int front;  // The elements of a key that a joined row keeps.
};

shared float head[512];
shared float ordered[512];

// A key has its front first, and a value has it last, so that a joined row holds each in one piece.
int place_of(int i) {
  const int side = i < head_dim / 2 ? 0 : 1;
  const bool is_in_front = i - side * head_dim / 2 < front / 2;
  const int place = is_in_front ? i - side * (head_dim - front) / 2 : i + (1 - side) * front / 2;
  return role == kQuery || role == kKey ? place : place - front + (place < front ? head_dim : 0);
}

// From `ordered` to `head`, through the Walsh-Hadamard transform of each group.
void spread() {
  for (int i = THREAD; i < head_dim; i += THREADS) {
    float sum = 0;
    for (int j = 0; j < kKvGroup; ++j) {
      sum += ordered[i - THREAD + j] * (bitCount(THREAD & j) % 2 == 0 ? 0.125 : -0.125);
    }
    head[i] = sum;
  }
  barrier();
}

// `levels` is a scale and an offset.
int code_of(float value, vec2 levels) {
  return levels.x > 0 ? int(clamp((value - levels.y) / levels.x + 0.5, 0, (1 << kBits) - 1)) & ((1 << kBits) - 1) : 0;
}

// The least-squares line through a group's values, by their codes.
vec2 refit(int first, vec2 levels) {
  ivec2 codes = ivec2(0);  // Their sum, and that of their squares.
  vec2 values = vec2(0);   // Their sum, and that of their products with the codes.
  for (int i = first; i < first + kKvGroup; ++i) {
    const int code = code_of(head[i], levels);
    codes += code * ivec2(1, code);
    values += head[i] * vec2(1, code);
  }
  const float mean_code = float(codes.x) / kKvGroup;
  const float variation = float(kKvGroup * codes.y - codes.x * codes.x) / kKvGroup;
  const float scale = variation > 0 ? (values.y - mean_code * values.x) / variation : 0;
  return vec2(scale, values.x / kKvGroup - scale * mean_code);
}

void quantize(int group, Address address) {
  const int first = group * kKvGroup;
  vec2 extremes = vec2(head[first]);
  for (int i = first + 1; i < first + kKvGroup; ++i) {
    extremes = vec2(min(extremes.x, head[i]), max(extremes.y, head[i]));
  }
  vec2 levels = vec2((extremes.y - extremes.x) / ((1 << kBits) - 1), extremes.x);
  for (int fits = kBits == 4 ? 3 : 1; fits > 0; --fits) levels = refit(first, levels);
  levels = vec2(rounded(levels.x, 16), rounded(levels.y, 16));

  Ints words = Ints(address + group * (8 * kBits + 4));
  for (int word = 0, i = first; word < 2 * kBits; ++word) {
    int codes = 0;
    for (int shift = 0; shift < 32; shift += kBits) codes |= code_of(head[i++], levels) << shift;
    words.at[word] = codes;
  }
  words.at[2 * kBits] = int(floatBitsToUint(levels.x) >> 16 | floatBitsToUint(levels.y) & 0xffff0000u);
}

void encode(int count, Address address) {
  if (kBits != 16) {
    if (THREAD < count / kKvGroup) quantize(THREAD, address);
    return;
  }
  for (int i = THREAD; i < count / 2; i += THREADS) {
    Ints(address).at[i] = int(packHalf2x16(vec2(rounded(ordered[2 * i], 13), rounded(ordered[2 * i + 1], 13))));
  }
}

vec2 pair_at(Address floats, int first, int apart) {
  return vec2(Floats(floats).at[first], Floats(floats).at[first + apart]);
}

// A thread takes up to four pairs of elements, and asks for all they need before it uses any.
void norm_and_turn(Address source, int row) {
  const int half_dim = head_dim / 2;
  vec2 values[4];
  vec2 gains[4];
  vec2 turns[4];
  // What is not there is read from the source and dropped, as a condition would keep the loads from overlapping.
  const bool takes_weight = role == kQuery && key_weight != 0;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int n = min(THREAD + i * THREADS, half_dim - 1);
    values[i] = pair_at(source, n, half_dim);
    const vec2 of_norm = pair_at(norm.weight != 0 ? norm.weight : source, n, half_dim);
    const vec2 of_key = pair_at(takes_weight ? key_weight : source, n, half_dim);
    gains[i] = mix(vec2(1), of_norm, bvec2(norm.weight != 0));
    gains[i] *= mix(vec2(1), of_key, bvec2(takes_weight && n >= front / 2));
    turns[i] = pair_at(n < pairs ? angles + 8 * row * pairs : source, n, n < pairs ? pairs : 0);
  }
  float squares = 0;
  [[unroll]] for (int i = 0; i < 4; ++i) squares += THREAD + i * THREADS < half_dim ? dot(values[i], values[i]) : 0;
  const float factor = norm_factor(norm, group_sum(squares), head_dim);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int n = THREAD + i * THREADS;
    if (n >= half_dim) continue;
    vec2 pair = values[i] * factor * gains[i];
    if (role != kValue && n < pairs) pair = pair * turns[i].x + vec2(-pair.y, pair.x) * turns[i].y;
    ordered[place_of(n)] = pair.x;
    ordered[place_of(n + half_dim)] = pair.y;
  }
}

void main() {
  const int number = int(gl_WorkGroupID.x);
  const int index = int(gl_WorkGroupID.y);
  const Address source = address_of(x, index, number * head_dim);
  const Row row = Rows(rows).at[index];
  if (role == kResult) {
    for (int i = THREAD; i < head_dim; i += THREADS) ordered[i] = Floats(source).at[i];
  } else {
    norm_and_turn(source, index);
  }
  barrier();
  if (kBits != 16) spread();
  if (role == kQuery || role == kResult) {
    for (int i = THREAD; i < head_dim; i += THREADS) {
      const int place = role == kQuery ? i : place_of(i);
      Floats(source).at[i] = kBits == 16 ? ordered[place] : head[place];
    }
  } else {
    encode(role == kKey && key_weight != 0 ? front : head_dim, locate(plane, row, index, number, row.position));
  }
}
