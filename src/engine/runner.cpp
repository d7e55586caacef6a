#include "engine/runner.h"

#include "base/stop.h"
#include "os/machine.h"

namespace gemlet {
namespace {

constexpr int32_t kPad = 0;  // What a slot is looked up as, for its per-layer inputs.

// Memory is the real limit. This one keeps a search through the snapshots short.
int most_snapshots(const Setup& setup) {
  const int parallel = setup.plan().parallel();
  return setup.options().keep_prompts ? 64 + 4 * parallel : parallel;
}

}  // namespace

Runner::Runner(Backend& backend, const Setup& setup, const Ledgers& ledgers, SoftTokens* soft_tokens,
               const StopCheck& should_stop)
    : backend_(backend),
      config_(setup.checkpoint().config),
      soft_tokens_(soft_tokens),
      split_(setup.placement().split()),
      is_reproducible_(setup.options().reproducible),
      decoder_(backend, setup.checkpoint(),
               {setup.plan().step_rows(), setup.plan().expert_slots(0, 1), setup.plan().host_expert_layers(),
                setup.placement().cpu()},
               [&] { throw_if_stopped(should_stop); }),
      pool_(KvLayout(config_, backend.traits()), backend.traits(), ledgers.device(),
            [&backend](uint64_t bytes) { return backend.allocate(bytes); }),
      prefixes_(ledgers.host(), most_snapshots(setup)),
      memory_({setup.plan(), ledgers, backend, decoder_, pool_, prefixes_, soft_tokens, split_}) {
  backend.synchronize();
}

void Runner::copy_blocks(std::span<const BlockCopy> copies) {
  for (const auto& [from, to, bytes] : copies) backend_.copy(to, from->data, bytes);
}

void Runner::step(std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks) {
  tokens_.clear();
  rows_.clear();
  prepared_.clear();
  blocks_.clear();
  for (const Feed& feed : feeds) gather(feed);

  const int rows = static_cast<int>(tokens_.size());
  const auto on_progress = [&](float share) {
    if (rows > kMaxDecodeRows) throw_if_stopped(hooks.should_stop);  // A short step is quicker finished than undone.
    if (hooks.on_progress) hooks.on_progress(share);
  };
  const std::vector<int32_t> forced =
      hooks.routing ? hooks.routing->choices({rows_.front().span.first_position, rows}) : std::vector<int32_t>();
  const auto is_seeded = [](const Feed& feed) { return feed.sequence->is_seeded; };
  const bool is_reproducible = is_reproducible_ || std::ranges::any_of(feeds, is_seeded);
  if (split_) split_->set_reproducible(is_reproducible);
  decoder_.forward({.tokens = tokens_,
                    .sequences = rows_,
                    .logit_rows = logit_rows,
                    .forced_experts = forced,
                    .on_progress = std::ref(on_progress),
                    .prepared = prepared_,
                    .blocks = blocks_,
                    .tap = hooks.tap,
                    .is_reproducible = is_reproducible});
}

void Runner::gather(const Feed& feed) {
  Sequence& sequence = *feed.sequence;
  const RowRange positions{sequence.cache.length(), feed.rows - static_cast<int>(feed.drafts.size())};
  const int shift = static_cast<int>(tokens_.size()) - positions.first;  // From a position to a row of the step.
  const std::span<const int32_t> ids = std::span(sequence.text.ids).subspan(positions.first, positions.count);
  tokens_.insert(tokens_.end(), ids.begin(), ids.end());
  tokens_.insert(tokens_.end(), feed.drafts.begin(), feed.drafts.end());
  rows_.push_back({sequence.cache.span(feed.rows), sequence.text.adapter.index});

  for (size_t i = 0; i < sequence.text.media.size(); ++i) {
    const MediaRun& run = sequence.text.media[i];
    if (!run.slots.overlaps(positions)) continue;
    const int first = std::max(run.slots.first, positions.first);
    const RowRange rows{first + shift, std::min(run.slots.end(), positions.end()) - first};
    const ptrdiff_t skipped = first - run.slots.first;
    prepared_.push_back({rows, sequence.soft_tokens[i]->data() + skipped * config_.hidden_size});
    if (!config_.embeds()) std::fill_n(tokens_.begin() + rows.first, rows.count, kPad);
    if (run.two_way && !config_.two_way) blocks_.push_back(rows);
  }
}

Stats Runner::machine_stats(int length) const {
  Stats stats{.device = backend_.traits().device,
              .kernels = backend_.traits().kernels,
              .peak_rss_bytes = peak_resident_bytes(),
              .kv_bytes = pool_.layout().bytes(length),
              .gpu_bytes = backend_.device_bytes()};
  if (const ExpertPool* experts = decoder_.expert_pool()) stats.expert_slots = experts->capacity();
  if (split_) stats.cpu_layers = split_->cpu_layers();
  return stats;
}

std::optional<ExpertPool::Counts> Runner::expert_counts() const {
  const ExpertPool* experts = decoder_.expert_pool();
  return experts ? std::optional(experts->counts()) : std::nullopt;
}

}  // namespace gemlet
