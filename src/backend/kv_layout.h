// How one head of one token lies in a cache.
#pragma once

#include "base/numbers.h"

namespace gemlet {

// At 8 or 4 bits a head is a run of groups. A group is 2 * bits words of codes, then a scale and an offset in bfloat16.
// A value is code * scale + offset. Each back end orders a group's codes as it reads them fastest. On the CPU, value i
// is code i / words of word i % words, counted from the low bits: one shift of consecutive words gives consecutive
// values. The GPUs keep neighbours together.
constexpr int kKvGroup = 64;
constexpr int kv_group_bytes(int bits) { return kKvGroup * bits / 8 + 4; }

// What `count` values take. At 16 bits each has the back end's `value_bytes`.
constexpr int kv_bytes(int count, int bits, int value_bytes) {
  return bits == 16 ? count * value_bytes : count / kKvGroup * kv_group_bytes(bits);
}

// Where one projection makes both keys and values, the elements of a key that do not turn are those of its value times
// a weight, which can move to the query. The cache then joins the two in one row: this many elements of the key, and
// the whole value.
constexpr int joined_key_values(int turned_pairs) { return round_up(2 * turned_pairs, kKvGroup); }

}  // namespace gemlet
