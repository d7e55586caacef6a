#include "engine/memory/memory_plan.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "gemlet/limits.h"
#include "model/decoder.h"
#include "os/pages.h"

namespace gemlet {
namespace {

// The tokenizer and the index that grammars use.
constexpr uint64_t kProgramBytesPerToken = 136;

// Each further request adds 1 MiB to the least share, up to so many.
constexpr int kMostCountedRequests = 16;
constexpr uint64_t kMostShareBytes = 2 * kGiB;

// What one request of plain text holds beside its cache, with the buffers for a file of the prompt cache.
constexpr uint64_t kRequestBytes = kMiB;
constexpr uint64_t kRequestBytesPerToken = 64;

// Unless the user asks for less, a context shorter than this is not worth starting with.
constexpr int kShortestContext = 4096;

// Nor is it worth keeping the last few experts in memory, or more of a split model's layers on the GPU, at the price of
// a context shorter than this.
constexpr int kResidentContext = 32768;

// A dense model gains nothing from more rows than the back end takes at once. With experts, a chunk this long gives
// each of them 128 rows on average, which is enough arithmetic to hide the time it takes to read it. It also hides the
// crossing of a split model's layers.
constexpr int kExpertChunk = 2048;
constexpr int kShortestChunk = 64;

// A request that arrives waits for the end of the current chunk, so a server that need not stream takes shorter ones.
constexpr int kSharedExpertChunk = 512;

constexpr int kEmbeddingTiles = 8;

constexpr int kLongestBlock = kImageTokenBudgets.back();
constexpr int kMostParallel = 256;

// Two tokens' worth for one layer, so that reading can overlap arithmetic.
constexpr int kFewestSlots = 16;

void check(const Options& options, const Config& config) {
  for (const auto& [flag, value] :
       {std::pair("--context", options.context), std::pair("--prefill-chunk", options.prefill_chunk),
        std::pair("--expert-slots", options.expert_slots), std::pair("--cpu-layers", options.cpu_layers)}) {
    if (value < 0) fail(ErrorKind::usage, "{} cannot be negative", flag);
  }
  if (options.parallel < 0 || options.parallel > kMostParallel) {
    fail(ErrorKind::usage, "--parallel takes a number from 1 to {}, not {}", kMostParallel, options.parallel);
  }
  if (options.cpu_layers > 0 && (config.experts > 0 || config.embeds())) {
    fail(ErrorKind::usage, "--cpu-layers splits only a dense chat model{}",
         config.embeds() ? "" : "; this one's experts go to the CPU by themselves when the GPU is too small");
  }
  if (options.cpu_layers > config.layer_count()) {
    fail(ErrorKind::usage, "--cpu-layers {} is more than this model's {}", options.cpu_layers, config.layer_count());
  }
  if (options.context > config.max_context) {
    fail(ErrorKind::usage, "--context {} is more than this model's {} tokens", options.context, config.max_context);
  }
}

}  // namespace

MemoryPlan::MemoryPlan(const Checkpoint& checkpoint, const Backend& backend, const Options& options, Budget budget,
                       uint64_t drafter_bytes)
    : config_(checkpoint.config),
      backend_(backend),
      layout_(config_, backend.traits()),
      slabs_(layout_, backend.traits()),
      budget_(std::move(budget)),
      parallel_(options.parallel > 0 ? options.parallel : backend.traits().usual_parallel),
      fewest_slots_(std::min(options.expert_slots > 0 ? options.expert_slots : kFewestSlots,
                             config_.experts * config_.layer_count())),
      most_slots_(options.expert_slots > 0 ? fewest_slots_ : config_.experts * config_.layer_count()),
      decode_rows_(std::max(parallel_, kMaxDecodeRows)),
      drafter_bytes_(drafter_bytes) {
  check(options, config_);
  count_weights(checkpoint);
  if (!backend.traits().free_device_bytes) {
    program_bytes_ += options.reserved_memory;
    process_bytes_ = kProgramBytes + options.reserved_memory;
  } else if (!config_.embeds()) {
    host_share_ = HostShare(checkpoint, backend, budget_.host_room);
  }
  config_.embeds() ? plan_for_embedding(options) : plan_for_generating(options);
  if (!fits(context_, prefill_chunk_)) {
    refusal_ = fmt::format(
        "{} needs at least {} ({} {}M) with a context of {} tokens, but the budget is {} ({}); allow more memory, "
        "lower --context, or choose a smaller model",
        checkpoint.path.string(), format_bytes(minimum_bytes_), budget_.flag, minimum_bytes_ / kMiB, context_,
        format_bytes(budget_.bytes), budget_.source);
    const bool may_split = backend.traits().free_device_bytes && config_.experts == 0 && !config_.embeds();
    if (may_split && options.cpu_layers == 0 && host_share_.most_layers() < config_.layer_count()) {
      refusal_ += fmt::format(". The host's memory (--memory) has room for only {} of its {} layers",
                              host_share_.most_layers(), config_.layer_count());
    }
  }
}

// The longest input is one step. Shorter ones are put together up to a chunk, which only has to fill the tiles well.
void MemoryPlan::plan_for_embedding(const Options& options) {
  context_ = options.context > 0 ? options.context : config_.max_context;
  const int usual = kEmbeddingTiles * backend_.traits().tile_rows;
  prefill_chunk_ = std::min(options.prefill_chunk > 0 ? options.prefill_chunk : usual, context_);
  minimum_bytes_ = round_up(worst_case(context_, prefill_chunk_), kMiB);
}

void MemoryPlan::plan_for_generating(const Options& options) {
  const int shortest_context = options.context > 0 ? options.context : std::min(kShortestContext, config_.max_context);
  const int longest_context = options.context > 0 ? options.context : config_.max_context;
  const auto longest_chunk = [&] {
    const int for_experts = config_.experts == 0 ? 0 : parallel_ > 1 ? kSharedExpertChunk : kExpertChunk;
    const int tile =
        cpu_layers_ > 0 ? std::min(backend_.traits().tile_rows, kExpertChunk) : backend_.traits().tile_rows;
    const int usual = streams_ ? kExpertChunk : std::max(tile, for_experts);
    return std::min(options.prefill_chunk > 0 ? options.prefill_chunk : usual, longest_context);
  };

  // Give up residence first, then the length of a chunk; the context takes what is left.
  const int resident_context = std::clamp(kResidentContext, shortest_context, longest_context);
  streams_ = config_.experts > 0 && (options.expert_slots > 0 || !fits(resident_context, longest_chunk()));
  const int shortest_chunk = options.prefill_chunk > 0 ? longest_chunk() : std::min(kShortestChunk, longest_chunk());
  minimum_bytes_ = least_bytes(shortest_context, shortest_chunk);
  if (config_.experts == 0 && backend_.traits().free_device_bytes) {
    start_split(options.cpu_layers, shortest_context, shortest_chunk);
  }
  const bool chooses_split = cpu_layers_ > 0 && options.cpu_layers == 0;
  if (chooses_split) take_layers_back(resident_context, longest_chunk());

  prefill_chunk_ = longest_chunk();
  while (prefill_chunk_ > shortest_chunk && !fits(shortest_context, prefill_chunk_)) {
    prefill_chunk_ = std::max(shortest_chunk, prefill_chunk_ / 2);
  }
  context_ = shortest_context;
  for (int step = 1 << 30; step > 0; step /= 2) {
    if (step <= longest_context - context_ && fits(context_ + step, prefill_chunk_)) context_ += step;
  }
  is_cramped_ = (chooses_split || is_held_to_reach()) && context_ < resident_context;
  if (!chooses_split) return;
  take_layers_back(context_, prefill_chunk_);
  promotes_ = cpu_layers_ > 0 && !options.reproducible;
}

uint64_t MemoryPlan::least_bytes(int context, int chunk) const {
  const uint64_t experts = config_.experts > 0 ? least_for_streaming() : 0;
  return round_up(all_but_experts(context, planned_rows(chunk), chunk) + experts, kMiB);
}

// Gives the CPU the layers that were `asked` for; or else all that it can take, unless the model fits the GPU whole.
void MemoryPlan::start_split(int asked, int context, int chunk) {
  if (asked > host_share_.most_layers()) {
    fail(ErrorKind::memory,
         "the host's memory has room for {} of this model's layers; lower --cpu-layers, or raise --memory",
         host_share_.most_layers());
  }
  const bool fits_whole = fits(context, chunk);
  cpu_layers_ = asked > 0 ? asked : host_share_.most_layers();
  minimum_bytes_ = std::min(asked > 0 ? UINT64_MAX : minimum_bytes_, least_bytes(context, chunk));
  if (asked == 0 && fits_whole) cpu_layers_ = 0;
}

// Moves layers from the CPU to the GPU for as long as this context and this chunk still fit.
void MemoryPlan::take_layers_back(int context, int chunk) {
  if (!fits(context, chunk)) return;
  while (cpu_layers_ > 0 && fits(context, chunk)) --cpu_layers_;
  if (!fits(context, chunk)) ++cpu_layers_;
}

void MemoryPlan::count_weights(const Checkpoint& checkpoint) {
  const BackendTraits& traits = backend_.traits();
  program_bytes_ = traits.driver_bytes;
  if (!traits.free_device_bytes) program_bytes_ += kProgramBytes + kProgramBytesPerToken * config_.vocabulary_size;
  is_mapped_ = traits.maps_weights;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    is_mapped_ &= !tensor.data.file->is_computed();
    if (name.find(".experts.") != std::string::npos) {
      expert_bytes_ += backend_.loaded_bytes(tensor);
    } else if (tensor.rows == 1) {
      weight_bytes_ += round_up(sizeof(float) * tensor.cols, page_size());
    } else if (name == "embed_tokens" ? checkpoint.embeddings_are_head() : name != "embed_tokens_per_layer") {
      weight_bytes_ += backend_.loaded_bytes(tensor);
      largest_matrix_bytes_ = std::max(largest_matrix_bytes_, backend_.loaded_bytes(tensor));
    }
  }
  adapter_bytes_ = traits.footprint(Adapters::bytes(checkpoint));
  for (const StoredExperts& layer : stored_experts(checkpoint))
    slot_bytes_ = std::max(slot_bytes_, backend_.slot_bytes(layer));
}

// A picture's step finds its room when it comes, as its tower does.
int MemoryPlan::planned_rows(int chunk) const {
  return std::max({chunk, decode_rows_, config_.two_way ? context_ : 0});
}

// Other requests decode beside a picture, or beside a chunk that is cut to an eighth at the least.
int MemoryPlan::most_rows(int chunk) const {
  const int prompt_rows = config_.two_way_images ? std::max(kLongestBlock, divide_up(chunk, 8)) : divide_up(chunk, 8);
  return std::max(planned_rows(chunk), prompt_rows + parallel_ - 1);
}

uint64_t MemoryPlan::sequence_bytes(int tokens) const { return slabs_.bytes_for(layout_.most_blocks(tokens)); }

uint64_t MemoryPlan::request_bytes(int tokens) const {
  if (backend_.traits().free_device_bytes) return 0;
  return kLeastShareBytes + kMiB * std::min(parallel_ - 1, kMostCountedRequests) + kRequestBytes +
         kRequestBytesPerToken * tokens;
}

// Requests get more of what the worst case leaves, so that in a roomy budget several can be large at once.
uint64_t MemoryPlan::request_share(uint64_t company_bytes) const {
  if (request_bytes(0) == 0) return 0;
  const uint64_t unplanned = budget_.bytes - std::min(budget_.bytes, peak_bytes() + company_bytes);
  return std::min(request_bytes(0) - kRequestBytes + unplanned / 4, kMostShareBytes);
}

uint64_t MemoryPlan::temporaries(int step_rows, int chunk) const {
  const uint64_t transit = layer_transit_bytes(step_rows);
  if (!backend_.traits().commits_lazily) step_rows = Decoder::scratch_rows(step_rows, most_rows(chunk));
  const int per_layer = config_.per_layer_width * (config_.per_layer_table ? config_.layer_count() : 1);
  int widest = std::max({config_.hidden_size, config_.expert_width, per_layer, config_.embedding_size});
  int two_way_keys = 0;
  for (const LayerConfig& layer : config_.layers) {
    widest = std::max({widest, layer.mlp_width, config_.heads * layer.head_dim});
    if (config_.two_way) two_way_keys = std::max(two_way_keys, layer.kv_heads * layer.head_dim);
  }
  const bool pools_here = config_.embeds() && !backend_.traits().free_device_bytes;
  const uint64_t pooling =
      pools_here ? sizeof(float) * step_rows * (2 * config_.hidden_size + config_.embedding_size / 2) : 0;
  return transit + pooling + Decoder::scratch_bytes(config_, backend_.traits(), step_rows) +
         backend_.workspace_bytes(
             {step_rows, config_.hidden_size, widest, config_.experts_per_token, config_.expert_width, two_way_keys});
}

uint64_t MemoryPlan::all_but_experts(int cached_tokens, int step_rows, int chunk) const {
  return program_bytes_ + resident_weight_bytes() + adapter_bytes_ + drafter_bytes_ + request_bytes(cached_tokens) +
         sequence_bytes(cached_tokens) + temporaries(step_rows, chunk);
}

uint64_t MemoryPlan::layer_transit_bytes(int step_rows) const {
  return step_rows > kMostCpuRows ? host_share_.streamed_gpu_bytes(cpu_layers_) : 0;
}

uint64_t MemoryPlan::expert_transit_bytes() const {
  if (host_share_.most_layers() == 0) return 0;
  const BackendTraits& traits = backend_.traits();
  return traits.footprint(slot_bytes_) * traits.slots_in_transit + traits.footprint(HostExperts::gpu_bytes(config_));
}

uint64_t MemoryPlan::fixed_bytes() const {
  return all_but_experts(0, 1, prefill_chunk_) - request_bytes(0) + least_for_experts();
}

uint64_t MemoryPlan::mapped_bytes() const { return is_mapped_ ? weight_bytes_ + (streams_ ? 0 : expert_bytes_) : 0; }

int MemoryPlan::expert_slots(int cached_tokens, int step_rows) const {
  if (!streams_) return 0;
  const uint64_t taken = all_but_experts(cached_tokens, step_rows, prefill_chunk_) + least_for_experts();
  return expert_slots_with(static_cast<int64_t>(budget_.bytes - taken));
}

int MemoryPlan::expert_slots_with(int64_t bytes) const {
  const uint64_t slots = fewest_slots_ + std::max<int64_t>(bytes, 0) / slot_bytes_;
  if (std::cmp_greater_equal(slots, most_slots_)) return most_slots_;
  return std::max(fewest_slots_, round_down(static_cast<int>(slots), backend_.traits().slots_per_buffer));
}

int MemoryPlan::promoted_layers_with(int64_t bytes) const {
  int layers = 0;
  while (promotes_ && layers < cpu_layers_ && std::cmp_less_equal(promoted_bytes(layers + 1), bytes)) ++layers;
  return layers;
}

std::vector<NamedBytes> MemoryPlan::items() const {
  const int rows = planned_rows(prefill_chunk_);
  const int slots = expert_slots(context_, rows);
  std::vector<NamedBytes> items = {
      {"program", program_bytes_},
      {"requests", request_bytes(context_)},
      {"weights", resident_weight_bytes()},
      {"weights in transit", streams_ ? expert_transit_bytes() : layer_transit_bytes(rows)},
      {streams_ ? "expert slots" : "experts", streams_ ? slot_bytes_ * slots : expert_bytes_},
      {"adapters", adapter_bytes_},
      {"drafter", drafter_bytes_},
      {"KV cache", sequence_bytes(context_)},
      {"temporaries", temporaries(rows, prefill_chunk_) - layer_transit_bytes(rows)},
  };
  std::erase_if(items, [](const NamedBytes& item) { return item.bytes == 0; });
  return items;
}

}  // namespace gemlet
