#include "backend/cuda/cuda_backend.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/attention.h"
#include "backend/cuda/expert_mixer.h"
#include "backend/cuda/host_slots.h"
#include "backend/cuda/kernels/low_rank.h"
#include "backend/cuda/kernels/unpack.h"
#include "backend/cuda/ranker.h"
#include "backend/cuda/tower_ops.h"
#include "os/machine.h"

namespace gemlet {
namespace cuda {
namespace {

constexpr int kTileRows = 4096;
constexpr int kUsualParallel = 256;
constexpr int kMostReaders = 8;

// The short products read the weights once for each 16 rows. Past that, a large product is quicker as a long one.
constexpr int64_t kFewestLargeWeights = 300'000'000;
constexpr int64_t kFewestLargeWeightsForWarpgroups = 25'000'000;

// What the driver takes of the card for its context, and later for code, graphs and cuBLAS. These are an H100's; cards
// with fewer multiprocessors need less.
constexpr uint64_t kContextBytes = 528 * kMiB;
constexpr uint64_t kLibraryBytes = 160 * kMiB;
constexpr uint64_t kHostDriverBytes = 448 * kMiB;  // And of the host's memory.

BackendTraits traits_of(const Card& card) {
  BackendTraits traits{.device = "cuda",
                       .kernels = card.name,
                       .tile_rows = kTileRows,
                       .logit_rows = kMostLogitRows,
                       .usual_parallel = kUsualParallel,
                       .slots_per_buffer = kSlotsPerBuffer,
                       .slots_in_transit = HostSlots::kLanes,
                       .needs_warm_up = true,
                       .driver_bytes = kContextBytes + kLibraryBytes,
                       .may_drive_display = card.drives_display,
                       .buffer_page_bytes = kPaging.page_bytes};
  // The driver of an integrated GPU counts the page cache as used, so what is free is for the system to say.
  if (card.is_integrated) {
    traits.reachable_bytes = card.total_bytes;
    traits.driver_bytes += kHostDriverBytes;
  } else {
    traits.free_device_bytes = card.free_bytes + kContextBytes;
  }
  return traits;
}

class CudaBackend : public Backend {
 public:
  CudaBackend(Card card, const Options& options)
      : traits_(traits_of(card)),
        wants_warm_up_(options.parallel != 1),
        gpu_{Queue(std::move(card))},
        uploader_(gpu_, std::min(options.threads > 0 ? options.threads : usable_cores(), kMostReaders)) {}
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  // An op that is still held back would outlive its owner.
  ~CudaBackend() override { gpu_.queue.drop_held(); }

  const BackendTraits& traits() const override { return traits_; }
  std::optional<uint64_t> device_bytes() const override {
    return traits_.free_device_bytes ? std::optional(traits_.driver_bytes + gpu_.memory.allocated_bytes) : std::nullopt;
  }

  std::unique_ptr<Buffer> allocate(uint64_t bytes) override { return std::make_unique<DeviceBuffer>(gpu_, bytes); }

  void write(void* destination, const void* host, size_t bytes) override {
    row_ops_.note_write(destination, bytes);
    write_to_card(gpu_.queue, destination, host, bytes);
  }

  void read(void* host, const void* source, size_t bytes) override { read_from_card(gpu_.queue, host, source, bytes); }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes == 0) return;
    row_ops_.note_write(destination, bytes);
    launch_copy(gpu_.queue, destination, static_cast<const uint8_t*>(source), bytes);
    gpu_.queue.fence();
  }

  void flush() override { gpu_.queue.flush(); }
  void synchronize() override { gpu_.queue.synchronize(); }

  void read_aside(void* host, const void* source, size_t bytes) override { copy_aside(host, source, bytes); }
  void write_aside(void* destination, const void* host, size_t bytes) override { copy_aside(destination, host, bytes); }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override {
    if (std::exchange(wants_warm_up_, false)) long_products_.warm_up();
    auto loaded = std::make_unique<LoadedMatrix>(gpu_, stored);
    uploader_.upload(stored, loaded->matrix);
    return loaded;
  }

  std::unique_ptr<Weight> load_table(const StoredTensor& stored) override {
    return std::make_unique<LoadedTable>(stored);
  }

  std::unique_ptr<Weight> load_experts(const StoredExperts& stored) override {
    auto loaded = std::make_unique<LoadedExperts>(gpu_, stored);
    for (int expert = 0; expert < loaded->count; ++expert) {
      uploader_.upload(stored, expert, loaded->buffer.data() + expert * loaded->first.bytes());
    }
    return loaded;
  }

  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override {
    return std::make_unique<HostSlots>(gpu_, uploader_, std::move(layers), count);
  }

  std::shared_ptr<void> pin(const File& copy) override { return pin_copy(gpu_.queue, copy); }

  std::vector<std::unique_ptr<Weight>> stream_matrices(std::span<const StoredTensor> copies) override {
    return layer_stream_.bring(copies);
  }

  uint64_t loaded_bytes(const StoredTensor& stored) const override {
    return kPaging.footprint(tiled(stored).bytes() * stored.count);
  }
  uint64_t slot_bytes(const StoredExperts& stored) const override {
    return slot_footprint(kPaging, tiled(stored).bytes());
  }
  uint64_t streamed_bytes(std::span<const StoredTensor> stored) const override { return LayerStream::bytes(stored); }

  uint64_t workspace_bytes(const StepSize& step) const override {
    constexpr uint64_t kSmallBuffers = 8 * kMiB;
    return Uploader::kPieceBytes + kSmallBuffers + (step.rows > kMaxDecodeRows ? Ranker::kWorkspaceBytes : 0) +
           Attention::workspace_bytes(step.rows, step.widest) + BatchProducts::workspace_bytes(step.widest) +
           LongProducts::workspace_bytes(step.rows, step.hidden, step.widest) + ExpertMixer::workspace_bytes(step);
  }

  void discard_workspace() override {
    layer_stream_.discard_workspace();
    long_products_.discard_workspace();
    mixer_.discard_workspace();
    ranker_.discard_workspace();
    tower_ops_.discard_workspace();
  }

  void begin_step(std::span<const Span> spans) override { attention_.begin_step(spans); }

  void lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) override {
    row_ops_.note_write(out);
    if (const auto* on_disk = dynamic_cast<const LoadedTable*>(&table)) {
      return uploader_.look_up(*on_disk, ids, scale, out);
    }
    const TiledMatrix& matrix = static_cast<const LoadedMatrix&>(table).matrix;
    for (int first = 0; first < out.rows; first += kTileRows) {
      const int rows = std::min(kTileRows, out.rows - first);
      auto* sent = reinterpret_cast<int32_t*>(gpu_.queue.inbox(rows * sizeof(int32_t)));
      std::copy_n(&ids[first], rows, sent);
      gpu_.queue.launch(gather_kernel(matrix.layout), rows, {matrix, sent, out.slice({first, rows}), scale});
    }
  }

  void lookup_chosen(const Weight& table, const int32_t* ids, float scale, Tensor out) override {
    const auto* loaded = dynamic_cast<const LoadedMatrix*>(&table);
    if (!loaded) return Backend::lookup_chosen(table, ids, scale, out);
    row_ops_.note_write(out);
    gpu_.queue.launch(gather_kernel(loaded->matrix.layout), out.rows, {loaded->matrix, ids, out, scale});
  }

  void normalize(Tensor x, Norm norm) override { row_ops_.add(RowUpdate{.x = x, .norm = norm}); }

  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) override {
    row_ops_.add(RowUpdate{x, branch, norm, scale});
  }

  void project(const Input& in, std::span<const Projection> projections) override {
    int outputs = 0;
    for (const Projection& projection : projections) outputs += projection.out.cols;
    if (is_short(in.x, outputs)) return short_products_.project(in, projections);
    const uint16_t* rounded = long_products_.round(in);
    std::vector<LongProducts::Target> targets;
    for (const auto& [weight, out] : projections) {
      row_ops_.note_write(out);
      targets.push_back({matrix_for(*weight, out), out});
    }
    long_products_.project(rounded, targets);
  }

  // The rows are scattered over the matrix, and the card is quicker to multiply them all.
  void project_clusters(Tensor x, const Weight& weight, const Clusters& clusters, Tensor out) override {
    Backend::project({x}, weight, out);
    const Kernel<ClusterArgs> kernel = drop_clusters_kernel();
    gpu_.queue.launch(kernel, dim3(divide_up(clusters.scores.cols, kernel.threads / kWarp), x.rows),
                      {clusters.scores, clusters.chosen, clusters.tokens, out});
    row_ops_.note_write(out);
  }

  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override {
    if (is_short(in.x, 2 * out.cols)) {
      return short_products_.project_gated(in, matrix_for(gate, out), matrix_for(up, out), out);
    }
    const uint16_t* rounded = long_products_.round(in);
    row_ops_.note_write(out);
    long_products_.project_gated(rounded, matrix_for(gate, out), matrix_for(up, out), out);
  }

  void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) override {
    if (is_short(in.x, out.cols)) return short_products_.project_gated(in, matrix_for(gate, out), factor, out);
    const uint16_t* rounded = long_products_.round(in);
    row_ops_.note_write(out);
    long_products_.project_gated(rounded, matrix_for(gate, out), factor, out);
  }

  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) override {
    LowRankArgs args{in.x, in.norm.value_or(Norm{}), in.norm.has_value()};
    int ranks = 0;
    int outputs = 0;
    for (LowRankTarget* target = args.targets; const auto& [factors, inner, out] : projections) {
      *target++ = {factors, inner, out};
      ranks = std::max(ranks, factors.rank);
      outputs = std::max(outputs, out.cols);
      row_ops_.note_write(inner);
      row_ops_.note_write(out);
    }
    if (projections.size() == 1) args.copy = row_ops_.copy_for_branch(projections[0].out);
    const int rows = in.x.rows;
    for (const auto& [half, cols] : {std::pair(shrink_kernel(rows), ranks), std::pair(expand_kernel(rows), outputs)}) {
      gpu_.queue.launch(half.kernel,
                        dim3(divide_up(cols, half.block_cols), divide_up(rows, half.block_rows), projections.size()),
                        args);
    }
  }

  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm) override {
    attention_.stage_keys(layer, first_row, keys, key_norm, values, value_norm);
  }

  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) override {
    attention_.attend(layer, first_row, queries, query_norm, out);
    row_ops_.note_write(queries);
    row_ops_.note_write(out);
  }

  void commit_keys(const AttentionLayer& layer) override { attention_.commit_keys(layer); }

  void route(Tensor scores, const float* expert_scales, Routing out) override {
    const uint64_t choices = static_cast<uint64_t>(out.rows) * out.per_row;
    row_ops_.note_write(out.experts, choices * sizeof(int32_t));
    row_ops_.note_write(out.weights, choices * sizeof(float));
    gpu_.queue.launch_warps(route_kernel(scores.cols), scores.rows, {scores, expert_scales, out});
  }

  void mix_experts(const Mixture& mixture, const Weight& weight) override {
    const auto& experts = static_cast<const LoadedExperts&>(weight);
    mixer_.begin(mixture, experts.count);
    mixer_.add(experts.first, {.stride = static_cast<int64_t>(experts.first.bytes())});
    mixer_.finish();
  }

  void mix_experts(const Mixture& mixture, ExpertSlots& any_slots, ExpertFeed& feed) override {
    auto& slots = static_cast<HostSlots&>(any_slots);
    mixer_.begin(mixture, slots.experts());
    for (auto arrived = feed.next(); !arrived.empty(); arrived = feed.next()) {
      ExpertPlaces places;
      for (const SlottedExpert& one : arrived) {
        places.experts[places.listed] = one.expert;
        places.offsets[places.listed++] = slots.offset_of(one.slot);
        if (places.listed < ExpertPlaces::kMostListed && &one != &arrived.back()) continue;
        mixer_.add(slots.shape_in(one.slot), places);
        places.listed = 0;
      }
      slots.protect_launches();
    }
    mixer_.finish();
  }

  void rank(Tensor logits, std::span<Ranking> rankings) override { ranker_.rank(logits, rankings); }

  void choose_tokens(Tensor logits, int32_t* ids) override {
    row_ops_.note_write(ids, sizeof(int32_t) * logits.rows);
    ranker_.choose_tokens(logits, ids);
  }

  TowerOps& tower_ops() override { return tower_ops_; }

 private:
  bool is_short(const Tensor& x, int outputs) const {
    const int64_t large = gpu_.queue.card().has_warpgroups ? kFewestLargeWeightsForWarpgroups : kFewestLargeWeights;
    return x.rows <= kMostBatchRows / 2 || (x.rows <= kMostBatchRows && int64_t{outputs} * x.cols < large);
  }

  BackendTraits traits_;
  bool wants_warm_up_;  // With the first weights. Later, it would stop every request of a server.
  Gpu gpu_;
  Uploader uploader_;
  LayerStream layer_stream_{gpu_};
  RowOps row_ops_{gpu_};
  ShortProducts short_products_{gpu_, row_ops_};
  BlockProducts block_products_{gpu_, row_ops_};
  LongProducts long_products_{gpu_, row_ops_, block_products_};
  Attention attention_{gpu_, short_products_, long_products_};
  ExpertMixer mixer_{gpu_, row_ops_, short_products_, long_products_, block_products_};
  Ranker ranker_{gpu_};
  CudaTowerOps tower_ops_{gpu_, row_ops_, long_products_};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const Options& options) {
  return std::make_unique<cuda::CudaBackend>(cuda::open_card(), options);
}

std::string cuda_library_note() {
  if (cuda::Blas::is_installed()) return {};
  return fmt::format("long prompts will be slower, as cuBLASLt is missing; install {} from the CUDA toolkit",
                     cuda::Blas::library_name());
}

}  // namespace gemlet
