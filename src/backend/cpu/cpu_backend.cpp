#include "backend/cpu/cpu_backend.h"

#include <array>
#include <cstring>
#include <numeric>

#include "backend/cpu/attention.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cpu/low_rank_products.h"
#include "backend/cpu/slot_pages.h"
#include "backend/cpu/tower_ops.h"
#include "backend/cpu/weights.h"
#include "backend/ranking.h"
#include "base/dequantize.h"
#include "base/fail.h"
#include "os/machine.h"
#include "os/page_cache.h"

namespace gemlet {
namespace cpu {
namespace {

class HostBuffer : public Buffer {
 public:
  explicit HostBuffer(uint64_t bytes) : pages_(bytes) {}

  uint8_t* data() const override { return pages_.data(); }

 private:
  Pages pages_;
};

Product product_of(const Input& in, const Weight& weight, Tensor out) {
  const auto& mapped = static_cast<const MappedMatrix&>(weight);
  return {.in = in, .weight = &mapped.matrix, .out = out, .of_encoder = mapped.of_encoder};
}

// Several sums at once, so that the loop vectorises. Every hidden size is a multiple of their number.
float dot_product(const float* a, const float* b, size_t count) {
  std::array<float, 8> sums{};
  for (size_t first = 0; first < count; first += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += a[first + i] * b[first + i];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// Every op is finished when it returns.
class CpuBackend : public Backend {
 public:
  CpuBackend(const Kernels& kernels, int threads, uint64_t driver_bytes)
      : traits_{.device = "cpu",
                .kernels = fmt::format("{}, {} thread{}", kernels.name, threads, threads == 1 ? "" : "s"),
                .threads = threads,
                .tile_rows = Products::kMaxRows,
                .kv_value_bytes = kernels.kv_value_bytes,
                .commits_lazily = true,
                .maps_weights = true,
                .driver_bytes = driver_bytes},
        workers_(kernels, threads) {}

  const BackendTraits& traits() const override { return traits_; }
  ThreadPool& threads() { return workers_.pool; }

  std::unique_ptr<Buffer> allocate(uint64_t bytes) override { return std::make_unique<HostBuffer>(bytes); }
  void write(void* destination, const void* host, size_t bytes) override { std::memcpy(destination, host, bytes); }
  void read(void* host, const void* source, size_t bytes) override { std::memcpy(host, source, bytes); }
  void copy(void* destination, const void* source, size_t bytes) override { std::memcpy(destination, source, bytes); }
  void synchronize() override {}
  void read_aside(void* host, const void* source, size_t bytes) override { read(host, source, bytes); }
  void write_aside(void* destination, const void* host, size_t bytes) override { write(destination, host, bytes); }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override {
    return std::make_unique<MappedMatrix>(stored);
  }

  std::unique_ptr<Weight> load_encoder_matrix(const StoredTensor& stored) override {
    auto loaded = std::make_unique<MappedMatrix>(stored);
    loaded->of_encoder = stored.cols % 32 == 0;
    return loaded;
  }

  std::unique_ptr<Weight> load_table(const StoredTensor& stored) override { return std::make_unique<Table>(stored); }

  std::unique_ptr<Weight> load_experts(const StoredExperts& stored) override {
    return std::make_unique<MappedExperts>(stored);
  }

  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override {
    return std::make_unique<DiskSlots>(layers, count, std::make_unique<SlotPages>(layers, count));
  }

  void forget(const StoredTensor& stored) override { drop_from_page_cache(stored); }

  // A mapping takes whole pages.
  uint64_t loaded_bytes(const StoredTensor& stored) const override {
    return with_page_tables(stored.bytes() + 2 * page_size());
  }
  uint64_t slot_bytes(const StoredExperts& stored) const override {
    return with_page_tables(DiskSlots::slot_bytes(stored));
  }

  uint64_t workspace_bytes(const StepSize& step) const override {
    const auto [rows, hidden, widest, experts_per_row, expert_width, two_way_keys] = step;
    const uint64_t tile = std::min(rows * kMaxExpertsPerRow, Products::kMaxRows);
    const uint64_t products_and_experts = tile * (widest + 2 * hidden);
    const uint64_t splits = uint64_t{Attention::kMaxSplits} * std::min(rows, kMaxDecodeRows) * widest;
    const uint64_t angles_and_choices = uint64_t{1024} * rows;
    const uint64_t per_thread = 64 * kKiB + widest;
    return sizeof(float) * (products_and_experts + splits + angles_and_choices + per_thread * workers_.pool.size()) +
           TwoWayAttention::workspace_bytes(rows, two_way_keys);
  }

  void discard_workspace() override {
    products_.discard_workspace();
    attention_.discard_workspace();
    mixer_.discard_workspace();
    towers_.discard_workspace();
  }

  void begin_step(std::span<const Span> spans) override { attention_.begin_step(spans); }

  void lookup(const Weight& weight, std::span<const int32_t> ids, float scale, Tensor out) override {
    const auto& table = static_cast<const Table&>(weight);
    table.prefetch(ids);
    workers_.for_each_row(out.rows, 4 * out.cols, [&](int row, int thread) {
      auto* values = workers_.scratch<float>(thread);
      table.read_row(ids[row], out.cols, values);
      std::transform(values, values + out.cols, out.row(row), [scale](float value) { return value * scale; });
    });
  }

  void normalize(Tensor x, Norm norm) override {
    workers_.for_each_row(x.rows, x.cols, [&](int row, int /*thread*/) {
      workers_.kernels.normalize(x.row(row), norm.weight, norm.epsilon, x.cols, x.row(row));
    });
  }

  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) override {
    workers_.for_each_row(x.rows, x.cols, [&](int row, int thread) {
      auto* normed = workers_.scratch<float>(thread);
      workers_.kernels.normalize(branch.row(row), norm.weight, norm.epsilon, x.cols, normed);
      std::transform(normed, normed + x.cols, x.row(row), x.row(row),
                     [scale](float a, float b) { return (a + b) * scale; });
    });
  }

  void project(const Input& in, std::span<const Projection> projections) override {
    std::array<Product, 3> batch;
    std::ranges::transform(projections, batch.begin(), [&](const Projection& projection) {
      return product_of(in, *projection.weight, projection.out);
    });
    products_.run(std::span(batch).first(projections.size()));
  }

  void project_clusters(Tensor x, const Weight& weight, const Clusters& clusters, Tensor out) override {
    const Matrix& matrix = static_cast<const MappedMatrix&>(weight).matrix;
    const int size = out.cols / clusters.scores.cols;
    std::vector<Candidate> chosen(clusters.chosen);
    for (int row = 0; row < x.rows; ++row) {
      Ranking ranking{.row = row, .best = chosen};
      rank(clusters.scores, {&ranking, 1});
      std::fill_n(out.row(row), out.cols, -std::numeric_limits<float>::infinity());
      workers_.pool.for_each(clusters.chosen, [&](int task, int thread) {
        auto* values = workers_.scratch<float>(thread);
        for (const int32_t token : std::span(clusters.tokens + ptrdiff_t{chosen[task].id} * size, size)) {
          dequantize_row(matrix, token, values);
          out.row(row)[token] = dot_product(values, x.row(row), x.cols);
        }
      });
    }
  }

  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override {
    Product product = product_of(in, gate, out);
    product.up = &static_cast<const MappedMatrix&>(up).matrix;
    products_.run({&product, 1});
  }

  void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) override {
    Backend::project(in, gate, out);
    workers_.for_each_row(out.rows, 4 * out.cols, [&](int row, int /*thread*/) {
      workers_.kernels.gelu_times(out.row(row), factor.row(row), out.cols, out.row(row));
    });
  }

  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) override {
    low_rank_.add(in, projections);
  }

  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm) override {
    attention_.stage_keys(layer, first_row, keys, key_norm, values, value_norm);
  }

  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) override {
    attention_.attend(layer, first_row, queries, query_norm, out);
  }

  void commit_keys(const AttentionLayer& layer) override { attention_.commit_keys(layer); }

  void route(Tensor scores, const float* expert_scales, Routing out) override {
    workers_.for_each_row(scores.rows, 8 * scores.cols, [&](int row, int /*thread*/) {
      const size_t first = static_cast<size_t>(row) * out.per_row;
      route_row(std::span(scores.row(row), scores.cols), expert_scales, std::span(out.experts + first, out.per_row),
                out.weights + first);
    });
  }

  void mix_experts(const Mixture& mixture, const Weight& weight) override {
    const std::vector<ExpertMatrices>& experts = static_cast<const MappedExperts&>(weight).experts;
    mixer_.begin(mixture);
    for (int i = 0; i < std::ssize(experts); ++i) mixer_.add(i, experts[i]);
    mixer_.finish();
  }

  void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) override {
    mixer_.begin(mixture);
    for (auto arrived = feed.next(); !arrived.empty(); arrived = feed.next()) {
      for (const auto& [expert, slot] : arrived) mixer_.add(expert, static_cast<DiskSlots&>(slots).matrices(slot));
      mixer_.flush();
    }
    mixer_.finish();
  }

  void rank(Tensor logits, std::span<Ranking> rankings) override {
    for (Ranking& ranking : rankings) rank_row(std::span(logits.row(ranking.row), logits.cols), ranking);
  }

  void choose_tokens(Tensor logits, int32_t* ids) override {
    for (int row = 0; row < logits.rows; ++row) {
      Candidate best;
      Ranking ranking{.row = row, .best = {&best, 1}};
      rank(logits, {&ranking, 1});
      ids[row] = best.id;
    }
  }

  TowerOps& tower_ops() override { return towers_; }

 private:
  BackendTraits traits_;
  Workers workers_;
  Products products_{workers_};
  LowRankProducts low_rank_{workers_, products_};
  Attention attention_{workers_};
  ExpertMixer mixer_{workers_, products_};
  CpuTowerOps towers_{workers_};
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels, int threads, uint64_t driver_bytes) {
  constexpr int kMaxThreads = 1024;
  if (threads < 0 || threads > kMaxThreads) {
    fail(ErrorKind::usage, "--threads must be between 1 and {}, not {}", kMaxThreads, threads);
  }
  return std::make_unique<cpu::CpuBackend>(kernels, threads > 0 ? threads : usable_cores(), driver_bytes);
}

std::unique_ptr<Backend> make_cpu_backend(std::string_view isa, int threads, uint64_t driver_bytes) {
  return make_cpu_backend(cpu::choose_kernels(isa), threads, driver_bytes);
}

std::unique_ptr<Backend> make_cpu_backend_beside_gpu(std::string_view isa, int threads) {
  std::unique_ptr<Backend> backend = make_cpu_backend(isa, threads);
  static_cast<cpu::CpuBackend&>(*backend).threads().expect_long_pauses();
  return backend;
}

}  // namespace gemlet
