#include "backend/cpu/head_layout.h"

#include <algorithm>
#include <cmath>

#include "backend/kv_layout.h"

namespace gemlet::cpu {
namespace {

// Rounds towards zero, or `away` from it.
uint16_t to_bf16(float value, bool away) {
  return static_cast<uint16_t>((std::bit_cast<uint32_t>(value) + (away ? 0xffff : 0)) >> 16);
}

// The offset is rounded down and the scale up before the codes are chosen, so that their rounding costs next to
// nothing.
void quantize_group(const float* values, int bits, uint8_t* out) {
  float least = values[0];
  float most = values[0];
  bool is_finite = true;
  for (int i = 0; i < kKvGroup; ++i) {
    least = std::min(least, values[i]);
    most = std::max(most, values[i]);
    is_finite &= std::isfinite(values[i]);
  }
  const auto top_code = static_cast<float>((1 << bits) - 1);
  const uint16_t offset = to_bf16(least, /*away=*/least < 0);
  const uint16_t scale = to_bf16(is_finite ? (most - bf16_to_float(offset)) / top_code : NAN, /*away=*/is_finite);
  const float inverse = 1 / bf16_to_float(scale);

  const int word_count = 2 * bits;
  uint32_t words[kKvGroup / 4 + 1] = {};
  for (int first = 0, shift = 0; first < kKvGroup; first += word_count, shift += bits) {
    for (int i = 0; i < word_count; ++i) {
      const float above = (values[first + i] - bf16_to_float(offset)) * inverse + 0.5F;
      words[i] |= static_cast<uint32_t>(static_cast<int>(above < top_code ? above : top_code)) << shift;
    }
  }
  words[word_count] = scale | uint32_t{offset} << 16;
  std::memcpy(out, words, kv_group_bytes(bits));
}

// The Walsh-Hadamard transform, scaled to keep dot products. It is its own inverse.
void mix_group(float* values) {
  constexpr int kHalf = kKvGroup / 2;
  float mixed[kKvGroup];
  const auto pass = [](const float* from, float* to, float factor) {
    for (int i = 0; i < kHalf; ++i) {
      to[2 * i] = (from[i] + from[i + kHalf]) * factor;
      to[2 * i + 1] = (from[i] - from[i + kHalf]) * factor;
    }
  };
  for (int passes = 0; 1 << passes < kKvGroup; passes += 2) {
    pass(values, mixed, 1);
    pass(mixed, values, 0.5F);
  }
}

}  // namespace

HeadLayout::HeadLayout(const AttentionLayer& layer, const Kernels& kernels)
    : kernels_(kernels),
      format_(layer.format),
      head_dim_(layer.head_dim),
      front_(is_joined() ? joined_key_values(layer.rope.pairs) : 0),
      front_bytes_(kv_bytes(front_, format_.bits, kernels.kv_value_bytes)),
      row_bytes_(kv_bytes(front_ + head_dim_, format_.bits, kernels.kv_value_bytes)) {}

void HeadLayout::store(float* key, float* value, const KvRows& rows, int kv_head, int index) const {
  if (is_joined()) {
    move_front_first(key);
    move_front_last(value);
  }
  encode(key, is_joined() ? front_ : head_dim_, this->key(rows, kv_head, index));
  encode(value, head_dim_, this->value(rows, kv_head, index));
}

void HeadLayout::copy(const KvRows& from, int from_index, const KvRows& to, int to_index, int kv_head) const {
  std::memcpy(key(to, kv_head, to_index), key(from, kv_head, from_index), row_bytes_);
  if (!is_joined()) std::memcpy(value(to, kv_head, to_index), value(from, kv_head, from_index), row_bytes_);
}

void HeadLayout::adapt_query(float* query) const {
  if (is_joined()) {
    for (const int half : {0, head_dim_ / 2}) {
      for (int i = half + front_ / 2; i < half + head_dim_ / 2; ++i) query[i] *= format_.key_weight[i];
    }
    move_front_first(query);
  }
  spread(query, head_dim_);
}

void HeadLayout::restore_result(float* result) const {
  spread(result, head_dim_);
  if (!is_joined()) return;
  std::rotate(result, result + head_dim_ - front_, result + head_dim_);
  std::rotate(result + front_ / 2, result + front_, result + head_dim_ / 2 + front_ / 2);
}

void HeadLayout::move_front_first(float* head) const {
  std::rotate(head + front_ / 2, head + head_dim_ / 2, head + head_dim_ / 2 + front_ / 2);
}

void HeadLayout::move_front_last(float* head) const {
  move_front_first(head);
  std::rotate(head, head + front_, head + head_dim_);
}

// A few elements of a trained head are far larger than the rest, and would leave those only a code or two. So a group
// is quantised in a basis that spreads each element over all of it.
void HeadLayout::spread(float* values, int count) const {
  if (format_.bits == 16) return;
  for (int first = 0; first < count; first += kKvGroup) mix_group(values + first);
}

void HeadLayout::encode(float* values, int count, uint8_t* out) const {
  if (format_.bits == 16) return kernels_.to_cache_type(values, count, out);
  spread(values, count);
  for (int first = 0; first < count; first += kKvGroup, out += kv_group_bytes(format_.bits)) {
    quantize_group(values + first, format_.bits, out);
  }
}

}  // namespace gemlet::cpu
