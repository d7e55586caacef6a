#pragma once

#include "backend/cpu/kernels.h"
#include "backend/operands.h"

namespace gemlet::cpu {

// How a layer's heads go into its cache, and what queries and results need to match. The kernels see only a key and a
// value of head_dim numbers each.
//
// Call `front` the elements of a head that turn with the position, and `back` the rest. A joined row is the key's
// front, the value's back, and the value's front: its beginning serves as the key, and its end as the value.
class HeadLayout {
 public:
  HeadLayout(const AttentionLayer& layer, const Kernels& kernels);

  // From one token to the next.
  int row_bytes() const { return row_bytes_; }

  uint8_t* key(const KvRows& rows, int kv_head, int index) const { return rows.keys + offset(rows, kv_head, index); }
  uint8_t* value(const KvRows& rows, int kv_head, int index) const {
    return (is_joined() ? rows.keys + front_bytes_ : rows.values) + offset(rows, kv_head, index);
  }

  // `key` and `value` are finished heads, and are overwritten.
  void store(float* key, float* value, const KvRows& rows, int kv_head, int index) const;
  void copy(const KvRows& from, int from_index, const KvRows& to, int to_index, int kv_head) const;

  // Makes a finished query fit the stored keys, and a sum of stored values a head again.
  void adapt_query(float* query) const;
  void restore_result(float* result) const;

 private:
  bool is_joined() const { return format_.key_weight != nullptr; }
  size_t offset(const KvRows& rows, int kv_head, int index) const {
    return (static_cast<size_t>(kv_head) * rows.capacity + index) * row_bytes_;
  }
  void move_front_first(float* head) const;
  void move_front_last(float* head) const;
  void spread(float* values, int count) const;
  void encode(float* values, int count, uint8_t* out) const;

  const Kernels& kernels_;
  KvFormat format_;
  int head_dim_;
  int front_;  // Elements, half of them from each half of the head; 0 unless joined.
  int front_bytes_;
  int row_bytes_;
};

}  // namespace gemlet::cpu
