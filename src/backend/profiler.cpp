#include "backend/profiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "backend/kv_layout.h"
#include "base/stopwatch.h"

namespace gemlet {
namespace {

// Of one token in a layer's cache.
int64_t cached_token_bytes(const AttentionLayer& layer, const BackendTraits& traits) {
  const int key_values = layer.format.key_weight ? joined_key_values(layer.rope.pairs) : layer.head_dim;
  return int64_t{layer.kv_heads} * kv_bytes(key_values + layer.head_dim, layer.format.bits, traits.kv_value_bytes);
}

}  // namespace

std::vector<OpTime> Profiler::take() {
  std::vector<OpTime> taken;
  for (auto& entry : times_) taken.push_back(std::move(entry.second));
  times_.clear();
  std::ranges::sort(taken, std::greater(), &OpTime::seconds);
  return taken;
}

template <class Op>
void Profiler::time(const Work& work, const Op& op) {
  inner_.synchronize();
  const Stopwatch stopwatch;
  op();
  inner_.synchronize();
  const double seconds = stopwatch.seconds();

  OpTime& sum = times_[{work.name, work.rows > kMaxDecodeRows}];
  sum.name = work.name;
  sum.calls += 1;
  sum.rows += work.rows;
  sum.seconds += seconds;
  sum.bytes += work.bytes;
  sum.operations += work.operations;
}

Profiler::Unit Profiler::row_of(const StoredTensor& stored) {
  return {stored.format.name(), static_cast<int64_t>(stored.bytes()) / stored.rows, stored.cols};
}

Profiler::Unit Profiler::expert_of(const StoredExperts& stored) {
  const StoredTensor& gate = stored.gate;
  const std::string down = stored.down.format == gate.format ? "" : fmt::format("+{}", stored.down.format.name());
  return {fmt::format("{}>{} {}{}", gate.cols, gate.rows, gate.format.name(), down),
          static_cast<int64_t>(stored.bytes()) / gate.count, int64_t{3} * gate.rows * gate.cols};
}

std::unique_ptr<Weight> Profiler::noted(std::unique_ptr<Weight> weight, Unit unit) {
  units_[weight.get()] = std::move(unit);
  return weight;
}

std::unique_ptr<Weight> Profiler::load_matrix(const StoredTensor& stored) {
  return noted(inner_.load_matrix(stored), row_of(stored));
}

std::unique_ptr<Weight> Profiler::load_table(const StoredTensor& stored) {
  return noted(inner_.load_table(stored), row_of(stored));
}

std::unique_ptr<Weight> Profiler::load_experts(const StoredExperts& stored) {
  return noted(inner_.load_experts(stored), expert_of(stored));
}

std::unique_ptr<ExpertSlots> Profiler::make_slots(std::vector<StoredExperts> layers, int count) {
  int64_t bytes = 0;
  for (const StoredExperts& layer : layers) bytes += expert_of(layer).bytes;
  streamed_expert_ = {"streamed", bytes / std::ssize(layers), expert_of(layers.front()).values};
  return inner_.make_slots(std::move(layers), count);
}

Profiler::Work Profiler::product(const char* op, const Input& in, std::span<const Projection> projections) const {
  Work work{.rows = in.x.rows};
  std::string outputs;
  std::string formats;
  for (const Projection& projection : projections) {
    const Unit& row = units_.at(projection.weight);
    outputs += fmt::format("+{}", projection.out.cols);
    if (!formats.ends_with("+" + row.label)) formats += "+" + row.label;
    work.bytes += row.bytes * projection.out.cols;
    work.operations += 2 * row.values * projection.out.cols * in.x.rows;
  }
  work.name = fmt::format("{} {}>{} {}", op, in.x.cols, outputs.substr(1), formats.substr(1));
  return work;
}

Profiler::Work Profiler::attention(const AttentionLayer& layer, RowRange rows) const {
  Work work{layer.window > 0 ? "attend sliding" : "attend full", rows.count};
  int span_row = 0;
  for (const Span& span : spans_) {
    const int first = std::max(rows.first, span_row);
    for (int row = first; row < std::min(rows.end(), span_row + span.rows); ++row) {
      const int so_far = span.first_position + row - span_row + 1;
      const int64_t seen = layer.window > 0 ? std::min(so_far, layer.window) : so_far;
      work.operations += 4 * seen * layer.heads * layer.head_dim;
      work.bytes += (row == first ? seen : 1) * cached_token_bytes(layer, traits());
    }
    span_row += span.rows;
  }
  return work;
}

Profiler::Work Profiler::mixing(const Routing& routing, const Unit& expert) {
  std::vector<int32_t> chosen(static_cast<size_t>(routing.rows) * routing.per_row);
  inner_.read(chosen.data(), routing.experts, chosen.size() * sizeof(int32_t));
  const std::set<int32_t> distinct(chosen.begin(), chosen.end());
  return {"mix_experts " + expert.label, routing.rows, expert.bytes * std::ssize(distinct),
          2 * expert.values * std::ssize(chosen)};
}

void Profiler::begin_step(std::span<const Span> spans) {
  spans_.assign(spans.begin(), spans.end());
  step_rows_ = 0;
  for (const Span& span : spans) step_rows_ += span.rows;
  time({"begin_step", step_rows_}, [&] { inner_.begin_step(spans); });
}

void Profiler::lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) {
  const Unit& row = units_.at(&table);
  time({fmt::format("lookup {} {}", out.cols, row.label), out.rows, row.bytes * out.cols / row.values * out.rows},
       [&] { inner_.lookup(table, ids, scale, out); });
}

void Profiler::normalize(Tensor x, Norm norm) {
  time({fmt::format("normalize {}", x.cols), x.rows}, [&] { inner_.normalize(x, norm); });
}

void Profiler::add_normed(Tensor x, Tensor branch, Norm norm, float scale) {
  time({fmt::format("add_normed {}", x.cols), x.rows}, [&] { inner_.add_normed(x, branch, norm, scale); });
}

void Profiler::project(const Input& in, std::span<const Projection> projections) {
  time(product("project", in, projections), [&] { inner_.project(in, projections); });
}

void Profiler::project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) {
  const std::array<Projection, 2> halves{{{&gate, out}, {&up, out}}};
  time(product("project_gated", in, halves), [&] { inner_.project_gated(in, gate, up, out); });
}

void Profiler::project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) {
  const Projection only{&gate, out};
  time(product("project_gated", in, {&only, 1}), [&] { inner_.project_gated(in, gate, factor, out); });
}

void Profiler::add_low_rank(const Input& in, std::span<const LowRankProjection> projections) {
  int64_t values = 0;
  int outputs = 0;
  for (const LowRankProjection& projection : projections) {
    values += int64_t{projection.factors.rank} * (in.x.cols + projection.out.cols);
    outputs += projection.out.cols;
  }
  time({fmt::format("add_low_rank {}>{}", in.x.cols, outputs), in.x.rows, 2 * values, 2 * values * in.x.rows},
       [&] { inner_.add_low_rank(in, projections); });
}

void Profiler::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                          std::optional<Norm> value_norm) {
  time({"stage_keys", keys.rows}, [&] { inner_.stage_keys(layer, first_row, keys, key_norm, values, value_norm); });
}

void Profiler::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  time(attention(layer, {first_row, queries.rows}), [&] { inner_.attend(layer, first_row, queries, query_norm, out); });
}

void Profiler::commit_keys(const AttentionLayer& layer) {
  time({"commit_keys", step_rows_}, [&] { inner_.commit_keys(layer); });
}

void Profiler::route(Tensor scores, const float* expert_scales, Routing out) {
  time({"route", scores.rows}, [&] { inner_.route(scores, expert_scales, out); });
}

void Profiler::mix_experts(const Mixture& mixture, const Weight& experts) {
  time(mixing(mixture.routing, units_.at(&experts)), [&] { inner_.mix_experts(mixture, experts); });
}

void Profiler::mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) {
  time(mixing(mixture.routing, streamed_expert_), [&] { inner_.mix_experts(mixture, slots, feed); });
}

void Profiler::rank(Tensor logits, std::span<Ranking> rankings) {
  time({"rank", static_cast<int>(rankings.size())}, [&] { inner_.rank(logits, rankings); });
}

}  // namespace gemlet
