#include "engine/runner.h"

#include "base/fail.h"
#include "base/machine.h"

namespace gemlet {
namespace {

void throw_if_stopped(const StopCheck& should_stop) {
  if (should_stop && should_stop()) fail(ErrorKind::cancelled, "interrupted");
}

}  // namespace

Runner::Runner(Backend& backend, const Checkpoint& checkpoint, const MemoryPlan& plan, const StopCheck& should_stop)
    : backend_(backend),
      config_(checkpoint.config),
      plan_(plan),
      decoder_(backend, checkpoint, {plan.prefill_chunk(), plan.expert_slots(0, 1)},
               [&] { throw_if_stopped(should_stop); }),
      cache_(backend, config_, plan.context()) {
  backend.synchronize();
}

int Runner::keep_prefix_of(std::span<const int32_t> prompt) {
  const std::span<const int32_t> held = tokens();
  const auto shared = std::ranges::mismatch(held, prompt.first(prompt.size() - 1)).in1 - held.begin();
  cache_.rewind(static_cast<int>(shared));
  return cache_.length();
}

void Runner::shed_experts() {
  if (ExpertPool* pool = decoder_.expert_pool()) pool->set_capacity(1);
}

void Runner::fill_with_noise(int length) {
  if (ExpertPool* pool = decoder_.expert_pool())
    pool->set_capacity(plan_.expert_slots(length, std::max(1, last_step_rows_)));
  cache_.fill_with_noise(backend_, length);
  tokens_.assign(length, -1);  // No prompt starts like this.
}

void Runner::read(std::span<const int32_t> tokens, const RunHooks& hooks,
                  const std::function<void(Tensor)>& on_logits) {
  const int total = static_cast<int>(tokens.size());
  for (int done = 0; done < total;) {
    const int rows = std::clamp(total - 1 - done, 1, plan_.prefill_chunk());
    const int logit_rows = on_logits || done + rows == total ? rows : 0;
    // Stopping inside a step loses the cache, so a short one is let finish.
    throw_if_stopped(hooks.should_stop);
    const auto on_progress = [&](float share) {
      if (rows > kMaxDecodeRows) throw_if_stopped(hooks.should_stop);
      if (hooks.on_event) hooks.on_event(Progress{done + static_cast<int>(share * static_cast<float>(rows)), total});
    };
    step(tokens.subspan(done, rows), logit_rows, hooks, std::ref(on_progress));
    for (int row = 0; on_logits && row < rows; row += kMaxDecodeRows) {
      throw_if_stopped(hooks.should_stop);
      on_logits(decoder_.logits({row, std::min(kMaxDecodeRows, rows - row)}));
    }
    done += rows;
  }
}

void Runner::step(std::span<const int32_t> tokens, int logit_rows, const RunHooks& hooks,
                  const std::function<void(float)>& on_progress) {
  const int rows = static_cast<int>(tokens.size());
  make_room(rows);
  tokens_.resize(cache_.length());
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  const std::vector<int32_t> forced =
      hooks.routing ? hooks.routing->choices({cache_.length(), rows}) : std::vector<int32_t>();
  const SequenceRows sequence{&cache_, rows};
  decoder_.forward({tokens, {&sequence, 1}, logit_rows, forced, on_progress});
}

void Runner::make_room(int rows) {
  ExpertPool* pool = decoder_.expert_pool();
  if (!pool) return;
  if (rows < last_step_rows_) {
    decoder_.discard_scratch();
    backend_.discard_workspace();
  }
  last_step_rows_ = rows;
  pool->set_capacity(plan_.expert_slots(std::max(cache_.high_water(), cache_.length() + rows), rows));
}

int32_t Runner::sample(Sampler& sampler) {
  backend_.top_k(decoder_.logits({0, 1}), sampler.candidates());
  try {
    return sampler.pick(tokens());
  } catch (const Error&) {
    cache_.rewind(0);  // Whatever spoilt the logits may be in the cache too.
    throw;
  }
}

Stats Runner::machine_stats() const {
  Stats stats{.device = backend_.traits().device,
              .kernels = backend_.traits().kernels,
              .peak_rss_bytes = peak_resident_bytes(),
              .kv_bytes = KvCache::bytes(config_, backend_.traits(), cache_.high_water()),
              .gpu_bytes = backend_.device_bytes()};
  if (const ExpertPool* pool = decoder_.expert_pool()) stats.expert_slots = pool->capacity();
  return stats;
}

std::optional<ExpertPool::Counts> Runner::expert_counts() const {
  const ExpertPool* pool = decoder_.expert_pool();
  return pool ? std::optional(pool->counts()) : std::nullopt;
}

}  // namespace gemlet
