#include "backend/cpu/head_layout.h"

#include <algorithm>

#include "backend/kv_layout.h"

namespace gemlet::cpu {
namespace {

// The values that a group's codes stand for: code * scale + offset.
struct Levels {
  float scale;
  float offset;
};

uint16_t to_bf16(float value) { return static_cast<uint16_t>((std::bit_cast<uint32_t>(value) + 0x8000) >> 16); }

void choose_codes(const float* values, Levels levels, int top_code, int* codes) {
  const float inverse = 1 / levels.scale;
  for (int i = 0; i < kKvGroup; ++i) {
    const float above = (values[i] - levels.offset) * inverse + 0.5F;
    codes[i] = static_cast<int>(above > 0 ? std::min(above, static_cast<float>(top_code)) : 0);
  }
}

// The least-squares line through the values, by their codes. A value that is not finite spoils it, and so is not lost.
Levels fit_levels(const float* values, const int* codes) {
  int code_sum = 0;
  int code_squares = 0;
  float value_sum = 0;
  float products = 0;
  for (int i = 0; i < kKvGroup; ++i) {
    code_sum += codes[i];
    code_squares += codes[i] * codes[i];
    value_sum += values[i];
    products += static_cast<float>(codes[i]) * values[i];
  }
  const float mean_code = static_cast<float>(code_sum) / kKvGroup;
  const float variation = static_cast<float>(kKvGroup * code_squares - code_sum * code_sum) / kKvGroup;
  const float scale = variation > 0 ? (products - mean_code * value_sum) / variation : 0;
  return {scale, value_sum / kKvGroup - scale * mean_code};
}

// Sixteen levels are few enough that fitting them to the values, and not only to the extremes, takes a tenth off the
// squared error. The codes are chosen last, for the levels as they are stored.
void quantize_group(const float* values, int bits, uint8_t* out) {
  const int top_code = (1 << bits) - 1;
  float least = values[0];
  float most = values[0];
  for (int i = 1; i < kKvGroup; ++i) {
    least = std::min(least, values[i]);
    most = std::max(most, values[i]);
  }
  Levels levels{(most - least) / static_cast<float>(top_code), least};
  int codes[kKvGroup];
  for (int fits = bits == 4 ? 3 : 1; fits > 0; --fits) {
    choose_codes(values, levels, top_code, codes);
    levels = fit_levels(values, codes);
  }
  const uint16_t scale = to_bf16(levels.scale);
  const uint16_t offset = to_bf16(levels.offset);
  choose_codes(values, {bf16_to_float(scale), bf16_to_float(offset)}, top_code, codes);

  const int word_count = 2 * bits;
  uint32_t words[kKvGroup / 4 + 1] = {};
  for (int first = 0, shift = 0; first < kKvGroup; first += word_count, shift += bits) {
    for (int i = 0; i < word_count; ++i) words[i] |= static_cast<uint32_t>(codes[first + i]) << shift;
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
