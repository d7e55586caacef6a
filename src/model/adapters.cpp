#include "model/adapters.h"

#include <cmath>

#include "base/rounding.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

uint64_t padded_rank(const LoraFactors& stored) { return round_up(stored.rank(), LowRank::kRankStep); }

uint64_t halves_of(const LoraFactors& stored) {
  return padded_rank(stored) * (stored.inputs() + round_up(stored.outputs(), LowRank::kBlockOutputs));
}

// Rounds each value of a factor to halves[place(row, col)], after a power of two that brings the largest near the top
// of float16's range. So bfloat16 values stay exact, and small ones are not subnormal. Returns what undoes that power.
template <class Place>
double pack_factor(const StoredTensor& factor, bool transposed, uint16_t* halves, Place place) {
  const std::vector<float> values = factor.read_values();
  float largest = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) refuse(factor.data.file->path(), "a factor holds an infinity or a NaN; train it again");
    largest = std::max(largest, std::abs(value));
  }
  const double unit = largest > 0 ? std::ldexp(1.0, std::ilogb(largest) - 14) : 1;
  const float* value = values.data();
  for (size_t row = 0; std::cmp_less(row, factor.rows); ++row) {
    for (size_t col = 0; std::cmp_less(col, factor.cols); ++col) {
      halves[transposed ? place(col, row) : place(row, col)] = nearest_f16(static_cast<float>(*value++ / unit));
    }
  }
  return unit;
}

}  // namespace

Adapters::Adapters(Backend& backend, const Checkpoint& checkpoint) : backend_(backend), stored_(checkpoint.adapters) {
  if (const uint64_t total = bytes(checkpoint); total > 0) buffer_ = backend.allocate(total);
}

uint64_t Adapters::bytes(const Checkpoint& checkpoint) {
  uint64_t halves = 0;
  for (const Adapter& adapter : checkpoint.adapters) {
    for (const auto& [name, factors] : adapter.matrices) halves += halves_of(factors);
  }
  return sizeof(uint16_t) * halves;
}

void Adapters::attach(const Weight& weight, const std::string& name) {
  for (const Adapter& adapter : stored_) {
    const auto found = adapter.matrices.find(name);
    by_weight_[&weight].push_back(found == adapter.matrices.end() ? LowRank{} : load(found->second));
  }
}

LowRank Adapters::factors(int adapter, const Weight& weight) const { return by_weight_.at(&weight).at(adapter); }

LowRank Adapters::load(const LoraFactors& stored) {
  constexpr size_t kBlock = LowRank::kBlockOutputs;
  const size_t rank = padded_rank(stored);
  const size_t inputs = stored.inputs();
  std::vector<uint16_t> halves(halves_of(stored));
  const double a_unit = pack_factor(stored.a, stored.transposed, halves.data(),
                                    [&](size_t k, size_t input) { return k * inputs + input; });
  const double b_unit = pack_factor(stored.b, stored.transposed, &halves[rank * inputs], [&](size_t output, size_t k) {
    return (output / kBlock * rank + k) * kBlock + output % kBlock;
  });

  const auto scale = static_cast<float>(stored.scale * a_unit * b_unit);
  if (!std::isfinite(scale)) refuse(stored.a.data.file->path(), "its factors are absurdly large; train it again");

  auto* loaded = reinterpret_cast<uint16_t*>(buffer_->data() + used_bytes_);
  backend_.write(loaded, halves.data(), sizeof(uint16_t) * halves.size());
  used_bytes_ += sizeof(uint16_t) * halves.size();
  return {loaded, loaded + rank * inputs, static_cast<int>(rank), scale};
}

}  // namespace gemlet
