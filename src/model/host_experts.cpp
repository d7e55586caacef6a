#include "model/host_experts.h"

#include <algorithm>
#include <cstring>

#include "backend/tower_ops.h"

namespace gemlet {
namespace {

// Where the rows begin in a packet, in bytes.
uint64_t rows_offset(int rows, int per_row) { return round_up(uint64_t{8} * rows * per_row, 256); }

Tensor rows_in(const Buffer& packet, const Routing& routing, int hidden) {
  return {reinterpret_cast<float*>(packet.data() + rows_offset(routing.rows, routing.per_row)), routing.rows, hidden,
          hidden};
}

template <class Values>
bool contains(const Values& values, int value) {
  return std::ranges::find(values, value) != values.end();
}

}  // namespace

HostExperts::HostExperts(Backend& gpu, Backend& cpu, const Checkpoint& checkpoint)
    : gpu_(gpu),
      cpu_(cpu),
      hidden_(checkpoint.config.hidden_size),
      cpu_weights_(cpu, checkpoint, vectors_),
      copies_(gpu, cpu.traits().threads),
      packet_on_gpu_(gpu.allocate(gpu_bytes(checkpoint.config))),
      packet_(cpu.allocate(gpu_bytes(checkpoint.config))),
      output_(cpu.allocate(sizeof(float) * kMostCpuRows * hidden_)) {
  sides_.expect_long_pauses();
}

uint64_t HostExperts::gpu_bytes(const Config& config) {
  return rows_offset(kMostCpuRows, kMaxExpertsPerRow) + sizeof(float) * kMostCpuRows * config.hidden_size;
}

StoredExperts HostExperts::add_layer(const StoredExperts& stored) {
  StoredExperts copy = copies_.copy(stored);
  const WeightLoader weights = cpu_weights_.under("layers." + std::to_string(layers_.size()));
  layers_.push_back({cpu_.load_experts(copy), weights.norm("pre_feedforward_layernorm_2"),
                     static_cast<double>(stored.bytes()) / stored.gate.count});
  return copy;
}

// A layer usually asks the link for about two experts, so this includes a fair part of the delay in starting.
void HostExperts::measure_link(ExpertSlots& slots, int slot_count) {
  constexpr int kRounds = 5;
  const int count = std::min(slot_count, 2);
  double quickest = std::numeric_limits<double>::max();
  for (int round = 0; round < kRounds; ++round) {
    gpu_.synchronize();
    const Stopwatch stopwatch;
    for (int slot = 0; slot < count; ++slot) slots.fill(slot, /*layer=*/0, /*expert=*/0);
    for (int slot = 0; slot < count; ++slot) slots.wait(slot);
    gpu_.synchronize();
    quickest = std::min(quickest, stopwatch.seconds());
  }
  balance_ = MissBalance(quickest / count / layers_.front().expert_bytes);
}

Routing HostExperts::routing(int rows, int per_row) const {
  auto* experts = reinterpret_cast<int32_t*>(packet_on_gpu_->data());
  return {experts, reinterpret_cast<float*>(experts + ptrdiff_t{rows} * per_row), rows, per_row};
}

void HostExperts::fetch(Tensor x, Routing routing) {
  const uint64_t row_bytes = sizeof(float) * x.rows * hidden_;
  gpu_.copy(rows_in(*packet_on_gpu_, routing, hidden_).data, x.data, row_bytes);
  gpu_.read(packet_->data(), packet_on_gpu_->data(), rows_offset(x.rows, routing.per_row) + row_bytes);

  const ptrdiff_t count = ptrdiff_t{x.rows} * routing.per_row;
  const auto* experts = reinterpret_cast<const int32_t*>(packet_->data());
  const auto* weights = reinterpret_cast<const float*>(experts + count);
  chosen_ = {{experts, experts + count}, {weights, weights + count}, routing.per_row};
  input_ = rows_in(*packet_, routing, hidden_);
}

void HostExperts::mix(int layer, const Mixture& mixture, ExpertPool& pool) {
  // The link gets those that are used most, as what it brings stays on the GPU.
  const std::vector<int> misses = pool.absent(layer, chosen_.experts);
  std::vector<int> rows;
  for (const int expert : misses) rows.push_back(static_cast<int>(std::ranges::count(chosen_.experts, expert)));
  const double bytes = layers_[layer].expert_bytes;
  const double backlog = std::max(restocking_seconds_ - since_restocking_.seconds(), 0.0);
  const size_t by_link = balance_.link_share(rows, bytes, backlog);
  const std::span on_cpu = std::span(misses).subspan(by_link);
  if (on_cpu.empty()) {
    if (!misses.empty()) balance_.note_idle_cpu();
    pool.request(layer, chosen_.experts, chosen_.per_row);
    return gpu_.mix_experts(mixture, pool.slots(), pool);
  }

  const auto drive_gpu = [&] {
    mix_on_gpu(layer, mixture, pool, on_cpu);
    // A link too slow to wait for would otherwise leave the slots as the prompt filled them.
    if (by_link > 0 || backlog > 0 || !pool.restock(on_cpu.front())) return;
    since_restocking_ = {};
    restocking_seconds_ = balance_.link_seconds(bytes);
  };
  const auto lead_cpu = [&] {
    const Stopwatch at_work;
    mix_on_cpu(layers_[layer], mixture.out.rows, on_cpu);
    balance_.note_cpu(std::span(rows).subspan(by_link), bytes, at_work.seconds());
  };
  sides_.for_each(2, [&](int side, int /*thread*/) { side == 0 ? drive_gpu() : lead_cpu(); });
  add_cpu_share(mixture, on_cpu);
}

void HostExperts::add_cpu_share(const Mixture& mixture, std::span<const int> on_cpu) {
  const bool cpu_has_all = std::ranges::all_of(chosen_.experts, [&](int expert) { return contains(on_cpu, expert); });
  const Tensor share = cpu_has_all ? mixture.out : rows_in(*packet_on_gpu_, mixture.routing, hidden_);
  gpu_.write(share.data, output_->data(), sizeof(float) * share.rows * hidden_);
  if (!cpu_has_all) gpu_.tower_ops().add(mixture.out, share);
}

// The choices of these experts alone. Rows must have equally many, all different, so one that has fewer than another
// gets more of the same experts with a weight of 0.
HostExperts::Choices HostExperts::subset(std::span<const int> experts, int rows) const {
  const auto choices_of = [&](ptrdiff_t row) {
    return std::span(chosen_.experts).subspan(row * chosen_.per_row, chosen_.per_row);
  };
  const auto is_kept = [&](int expert) { return contains(experts, expert); };
  Choices kept;
  for (int row = 0; row < rows; ++row) {
    kept.per_row = std::max(kept.per_row, static_cast<int>(std::ranges::count_if(choices_of(row), is_kept)));
  }
  for (int row = 0; row < rows; ++row) {
    for (const int32_t& expert : choices_of(row)) {
      if (!is_kept(expert)) continue;
      kept.experts.push_back(expert);
      kept.weights.push_back(chosen_.weights[&expert - chosen_.experts.data()]);
    }
    for (auto spare = experts.begin(); std::ssize(kept.experts) < ptrdiff_t{row + 1} * kept.per_row; ++spare) {
      if (contains(choices_of(row), *spare)) continue;
      kept.experts.push_back(*spare);
      kept.weights.push_back(0);
    }
  }
  return kept;
}

void HostExperts::mix_on_gpu(int layer, const Mixture& mixture, ExpertPool& pool, std::span<const int> on_cpu) {
  pool.request(layer, chosen_.experts, chosen_.per_row, on_cpu);
  std::vector<int> experts;
  for (const int expert : chosen_.experts) {
    if (!contains(on_cpu, expert) && !contains(experts, expert)) experts.push_back(expert);
  }
  if (!experts.empty()) gpu_.mix_experts(narrowed(mixture, experts), pool.slots(), pool);
  gpu_.flush();
}

// The same on the GPU, for these experts alone.
Mixture HostExperts::narrowed(const Mixture& mixture, std::span<const int> experts) {
  Choices own = subset(experts, mixture.out.rows);
  const size_t count = own.experts.size();
  own.experts.resize(2 * count);  // The weights follow, so that one write takes both.
  std::memcpy(&own.experts[count], own.weights.data(), sizeof(float) * count);
  const Routing placed = routing(mixture.out.rows, own.per_row);
  gpu_.write(placed.experts, own.experts.data(), sizeof(int32_t) * own.experts.size());
  return {mixture.in, placed, mixture.out};
}

void HostExperts::mix_on_cpu(const Layer& layer, int rows, std::span<const int> experts) {
  Choices own = subset(experts, rows);
  const Tensor out{reinterpret_cast<float*>(output_->data()), rows, hidden_, hidden_};
  cpu_.mix_experts({{input_, layer.input_norm}, {own.experts.data(), own.weights.data(), rows, own.per_row}, out},
                   *layer.experts);
}

}  // namespace gemlet
