#include "backend/vulkan/vulkan_backend.h"

#include <fmt/format.h>

#include <atomic>

#include "backend/vulkan/expert_mixer.h"
#include "backend/vulkan/norms.h"
#include "backend/vulkan/ranker.h"
#include "backend/vulkan/row_ops.h"
#include "backend/vulkan/tower_ops.h"
#include "backend/vulkan/trust.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet {
namespace vulkan {
namespace {

// A card needs many rows to fill it. In the host's memory they would take room from the experts.
constexpr int kTileRows = 2048;
constexpr int kSharedTileRows = 512;

// For the code of all drivers, which listing the cards loads; and with that, for one's compiler and command buffers.
constexpr uint64_t kListingBytes = 64 * kMiB;
constexpr uint64_t kDriverBytes = 256 * kMiB;
std::atomic<bool> has_listed_cards;
std::atomic<bool> has_opened_card;

constexpr uint64_t kAsideStagingBytes = 256 * kKiB;

BackendTraits traits_of(const Context& context) {
  const Card& card = context.card();
  BackendTraits traits{.device = "vulkan",
                       .kernels = card.name,
                       .tile_rows = card.shares_memory() ? kSharedTileRows : kTileRows,
                       .slots_per_buffer = kSlotsPerBuffer,
                       .needs_warm_up = true,
                       .driver_bytes = kDriverBytes,
                       .largest_buffer_bytes = card.largest_buffer,
                       .buffer_page_bytes = context.memory.paging.page_bytes};
  if (!card.shares_memory()) {
    traits.free_device_bytes = card.free_bytes();
  } else if (!card.is_software()) {
    traits.reachable_bytes = card.first_free_bytes;
  }
  return traits;
}

const Matrices& matrices_of(const Weight& weight) { return static_cast<const LoadedStack&>(weight).matrices; }

class VulkanBackend : public Backend {
 public:
  VulkanBackend(Gpu& gpu, bool is_checked) : is_checked_(is_checked), context_(gpu), traits_(traits_of(context_)) {}
  VulkanBackend(const VulkanBackend&) = delete;
  VulkanBackend& operator=(const VulkanBackend&) = delete;
  ~VulkanBackend() override {
    if (is_checked_) gpu().pipelines().save();
  }

  // These see to it that the kernels can be trusted, and add a note for each that has to give way to a plainer one.

  void admit_common_ops(std::vector<std::string>& notes) {
    check_common_ops(gpu());
    tries_matrices_ = tries_matrices_ && passes_tiled_attention(gpu(), notes);
    if (tries_matrices_) attention_.use_matrices();
  }

  void admit(Encoding encoding, std::vector<std::string>& notes) {
    if (!is_checked_ || admitted_.contains(encoding)) return;
    check_long_products(gpu(), encoding);
    if (!passes_short_products(gpu(), encoding, notes)) products_.avoid_short_kernel(encoding);
    if (passes_integer_products(gpu(), encoding, notes)) products_.use_dots(encoding);
    tries_matrices_ = tries_matrices_ && passes_tiled_products(gpu(), encoding, notes);
    if (tries_matrices_) products_.use_matrices(encoding);
    admitted_.insert(encoding);
  }

  void use_unchecked(KernelSet kernels) {
    if (kernels == KernelSet::dots) products_.use_dots_at_any_size();
    if (kernels == KernelSet::matrices) attention_.use_matrices();
    for (int i = 0; i <= static_cast<int>(Encoding::affine); ++i) {
      const auto encoding = static_cast<Encoding>(i);
      if (kernels == KernelSet::dots && Products::can_take_dots(encoding)) products_.use_dots(encoding);
      if (kernels == KernelSet::matrices) products_.use_matrices(encoding);
    }
  }

  const BackendTraits& traits() const override { return traits_; }

  std::optional<uint64_t> device_bytes() const override {
    return traits_.free_device_bytes ? std::optional(kDriverBytes + context_.memory.allocated_bytes) : std::nullopt;
  }

  std::unique_ptr<Buffer> allocate(uint64_t bytes) override { return std::make_unique<DeviceBuffer>(context_, bytes); }
  void write(void* destination, const void* host, size_t bytes) override {
    queue().write(Address(destination), host, bytes);
  }
  void read(void* host, const void* source, size_t bytes) override { queue().read(host, Address(source), bytes); }
  void copy(void* destination, const void* source, size_t bytes) override {
    queue().copy(Address(destination), Address(source), bytes);
  }
  void flush() override { queue().flush(); }
  void synchronize() override { queue().synchronize(); }

  void read_aside(void* host, const void* source, size_t bytes) override {
    const std::lock_guard lock(aside_mutex_);
    aside_.read(host, Address(source), bytes);
  }

  void write_aside(void* destination, const void* host, size_t bytes) override {
    const std::lock_guard lock(aside_mutex_);
    aside_.write(Address(destination), host, bytes);
    aside_.synchronize();
  }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override { return load_stack(stored); }

  std::unique_ptr<Weight> load_table(const StoredTensor& stored) override {
    admit(stored.format);
    return std::make_unique<TableOnDisk>(stored);
  }

  std::unique_ptr<Weight> load_experts(const StoredExperts& stored) override {
    auto loaded = std::make_unique<LoadedExperts>();
    loaded->stacks = {load_stack(stored.gate), load_stack(stored.up), load_stack(stored.down)};
    loaded->count = stored.gate.count;
    loaded->rows = stored.down.rows;
    loaded->cols = stored.gate.cols;
    return loaded;
  }

  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override {
    for (const auto& [gate, up, down] : layers) {
      for (const StoredTensor* stack : {&gate, &up, &down}) admit(stack->format);
    }
    return vulkan::make_slots(context_, uploader_, std::move(layers), count);
  }

  uint64_t loaded_bytes(const StoredTensor& stored) const override {
    return context_.footprint(LoadedStack::bytes(stored));
  }
  uint64_t slot_bytes(const StoredExperts& stored) const override { return vulkan::slot_bytes(context_, stored); }

  uint64_t workspace_bytes(const StepSize& step) const override {
    constexpr uint64_t kStagingBytes = Queue::kBatches * (Context::kStagingBytes + kAsideStagingBytes);
    return kStagingBytes + Uploader::kWorkspaceBytes + Ranker::kWorkspaceBytes +
           products_.workspace_bytes(step, traits_.tile_rows) + attention_.workspace_bytes(step) +
           mixer_.workspace_bytes(step);
  }

  void discard_workspace() override {
    attention_.discard_workspace();
    products_.discard_workspace();
    mixer_.discard_workspace();
    tower_ops_.discard_workspace();
  }

  void begin_step(std::span<const Span> spans) override { attention_.begin_step(spans); }

  void lookup(const Weight& table, std::span<const int32_t> ids, float scale, Tensor out) override {
    uploader_.look_up(table, ids, scale, out);
  }

  void lookup_chosen(const Weight& table, const int32_t* ids, float scale, Tensor out) override {
    if (dynamic_cast<const TableOnDisk*>(&table)) return Backend::lookup_chosen(table, ids, scale, out);
    uploader_.look_up(matrices_of(table), ids, scale, out);
  }

  void normalize(Tensor x, Norm norm) override { norms_.normalize(x, norm); }

  void add_normed(Tensor x, Tensor branch, Norm norm, float scale) override {
    norms_.add_normed(x, branch, norm, scale);
  }

  void project(const Input& in, std::span<const Projection> projections) override {
    std::vector<Product> all;
    for (const auto& [weight, out] : projections) all.push_back({in, matrices_of(*weight), out});
    products_.run_together(all);
  }

  void project_clusters(Tensor x, const Weight& weight, const Clusters& clusters, Tensor out) override {
    Backend::project({x}, weight, out);
    drop_clusters(queue(), clusters, out);
  }

  void project_gated(const Input& in, const Weight& gate, const Weight& up, Tensor out) override {
    products_.run({in, matrices_of(gate), out, matrices_of(up)});
  }

  void project_gated(const Input& in, const Weight& gate, Tensor factor, Tensor out) override {
    products_.run({.in = in, .weight = matrices_of(gate), .out = out, .factor = factor});
  }

  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections) override {
    products_.add_low_rank(in, projections);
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
    vulkan::route(queue(), scores, expert_scales, out);
  }

  void mix_experts(const Mixture& mixture, const Weight& experts) override {
    mixer_.mix(mixture, static_cast<const LoadedExperts&>(experts));
  }

  void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) override {
    mixer_.mix(mixture, dynamic_cast<SlottedMatrices&>(slots), feed);
  }

  void rank(Tensor logits, std::span<Ranking> rankings) override { ranker_.rank(logits, rankings); }

  void choose_tokens(Tensor logits, int32_t* ids) override { vulkan::choose_tokens(queue(), logits, ids); }

  TowerOps& tower_ops() override { return tower_ops_; }

 private:
  Queue& queue() { return context_.queue; }
  Gpu& gpu() const { return context_.queue.gpu(); }

  void admit(const WeightFormat& format) {
    std::vector<std::string> unheard;
    admit(format.encoding, unheard);
  }

  std::unique_ptr<LoadedStack> load_stack(const StoredTensor& stored) {
    admit(stored.format);
    return uploader_.load(stored);
  }

  bool is_checked_;
  std::set<Encoding> admitted_;
  Context context_;
  BackendTraits traits_;

  // After one fault no more are tried, as each may cost two crashes.
  bool tries_matrices_ = context_.card().has_fast_matrices();

  std::mutex aside_mutex_;
  Queue aside_{gpu(), kAsideStagingBytes};
  Uploader uploader_{context_};
  Norms norms_{context_.queue};
  Products products_{context_, norms_};
  Attention attention_{context_};
  ExpertMixer mixer_{context_, uploader_, products_};
  VulkanTowerOps tower_ops_{context_, products_, attention_};
  Ranker ranker_{context_};
};

}  // namespace
}  // namespace vulkan

vulkan::Gpu& open_vulkan_gpu(bool takes_any, const std::function<bool(uint64_t)>& can_spare) {
  vulkan::vk();
  vulkan::has_listed_cards = true;
  static const vulkan::Card card = vulkan::choose_card();
  if (card.is_software() && !takes_any) {
    fail(ErrorKind::device, "{} only imitates a GPU; --device vulkan takes it all the same", card.name);
  }
  if (card.shares_memory() && can_spare && !can_spare(vulkan::kDriverBytes)) {
    fail(ErrorKind::memory, "the model cannot spare {} of memory for the driver of {}",
         format_bytes(vulkan::kDriverBytes), card.name);
  }
  static vulkan::Gpu& gpu = *new vulkan::Gpu(card);
  vulkan::has_opened_card = true;
  return gpu;
}

uint64_t vulkan_driver_bytes() {
  return vulkan::has_opened_card ? vulkan::kDriverBytes : vulkan::has_listed_cards ? vulkan::kListingBytes : 0;
}

std::vector<std::string> list_vulkan_gpus() {
  std::vector<std::string> lines;
  for (const vulkan::Card& card : vulkan::list_cards()) {
    const std::string driver = card.driver + (card.matrices ? ", with cooperative matrices" : "") +
                               (card.has_fast_dots ? ", with integer dot products" : "");
    lines.push_back(fmt::format("{}, {}", card.name, card.lack.empty() ? driver : "which " + card.lack));
  }
  return lines;
}

std::unique_ptr<Backend> make_vulkan_backend(vulkan::Gpu& gpu, std::span<const WeightFormat> formats, uint64_t memory,
                                             std::vector<std::string>& notes) {
  // Towers and assistants come in these, and load when it is too late to turn to the CPU.
  constexpr std::array kUsual = {Encoding::bf16, Encoding::f16, Encoding::f32, Encoding::q8_0};
  std::set<Encoding> encodings(kUsual.begin(), kUsual.end());
  for (const WeightFormat& format : formats) encodings.insert(format.encoding);
  vulkan::run_first_trials(gpu, encodings, memory > 0 ? memory : UINT64_MAX);

  auto backend = std::make_unique<vulkan::VulkanBackend>(gpu, /*is_checked=*/true);
  std::vector<std::string> found;
  backend->admit_common_ops(found);
  for (const WeightFormat& format : formats) backend->admit(format.encoding, found);
  std::vector<std::string> unheard;
  for (const Encoding encoding : kUsual) backend->admit(encoding, unheard);
  gpu.pipelines().save();
  notes.insert(notes.end(), found.begin(), found.end());
  return backend;
}

std::unique_ptr<Backend> make_unchecked_vulkan_backend(vulkan::Gpu& gpu, vulkan::KernelSet kernels) {
  const vulkan::Card& card = gpu.card();
  if (kernels == vulkan::KernelSet::matrices && !card.matrices) {
    fail(ErrorKind::device, "there are no cooperative matrices on {} with this driver and build", card.name);
  }
  if (kernels == vulkan::KernelSet::dots && !card.has_dots) {
    fail(ErrorKind::device, "there are no integer dot products on {} with this driver", card.name);
  }
  auto backend = std::make_unique<vulkan::VulkanBackend>(gpu, /*is_checked=*/false);
  backend->use_unchecked(kernels);
  return backend;
}

}  // namespace gemlet
