#include "engine/memory/model_memory.h"

#include "base/fail.h"
#include "base/units.h"
#include "engine/prompt/prepared_media.h"
#include "gemlet/limits.h"

namespace gemlet {
namespace {

// Snapshots get this share of what the running sequences leave. The rest is for expert slots, or is not taken at all.
constexpr int kSnapshotShare = 4;

// So much is kept in free blocks for the next request, as taking memory anew is slow.
constexpr uint64_t kIdleBlockBytes = 256 * kMiB;

// What others wait for, or the ledger is overdrawn by.
int64_t shortage_of(const MemoryLedger& ledger) {
  const MemoryLedger::Figures figures = ledger.figures();
  return static_cast<int64_t>(figures.awaited) - figures.available();
}

}  // namespace

uint64_t check_prompt_memory(const EncodedPrompt& text, const MemoryAccount& account, const MemoryPlan& plan,
                             const Ledgers& ledgers, const SoftTokens& soft_tokens) {
  const int length = static_cast<int>(text.ids.size());
  const uint64_t limit = ledgers.limit_for(account);
  const std::string& flag = plan.budget().flag;

  // The soft tokens of a chunk are all at hand when it is read, with those of the runs that reach out of it.
  uint64_t results = 0;
  for (size_t first = 0, last = 0, held = 0; last < text.media.size() && &ledgers.host() == &ledgers.device(); ++last) {
    held += soft_tokens.result_bytes(text.media[last]);
    while (text.media[first].slots.end() + plan.prefill_chunk() <= text.media[last].slots.first) {
      held -= soft_tokens.result_bytes(text.media[first++]);
    }
    results = std::max<uint64_t>(results, held);
  }

  uint64_t peak = plan.sequence_bytes(length) + plan.step_bytes(std::min(length, plan.prefill_chunk())) + results;
  for (const MediaRun& run : text.media) {
    const SoftTokens::Needs needs = soft_tokens.needs(run);
    const uint64_t tower = needs.ledger == &ledgers.device() ? needs.least : 0;
    const uint64_t encoding = plan.sequence_bytes(run.slots.first) + results + tower;
    if (tower > 0 && (encoding > limit || needs.least > needs.ledger->figures().request_limit())) {
      throw TooLargeError(fmt::format(
          "reading this picture or sound needs {} beside the model; raise {}, or ask for fewer --image-tokens",
          format_bytes(needs.least), flag));
    }
    const uint64_t reading = plan.sequence_bytes(run.slots.end()) + results + plan.step_bytes(run.slots.count);
    if (run.two_way && run.slots.count > plan.step_rows() - (plan.parallel() - 1)) {
      fail(ErrorKind::usage, "a picture cannot have more than {} tokens", plan.step_rows() - (plan.parallel() - 1));
    }
    if (run.two_way && reading > limit) {
      throw TooLargeError(fmt::format(
          "there is no room to read a picture of {} tokens; raise {} or lower --image-tokens", run.slots.count, flag));
    }
    peak = std::max({peak, encoding, run.two_way ? reading : 0});
  }
  if (peak > limit) {
    throw TooLargeError(
        fmt::format("this request's files and answers leave no room for the {} that reading its prompt takes; raise "
                    "{}, or ask for less",
                    format_bytes(peak), flag));
  }
  return peak - plan.sequence_bytes(length);
}

ModelMemory::ModelMemory(const Parts& parts)
    : parts_(parts),
      device_(parts.ledgers.device()),
      spare_weights_(device_, MemoryLedger::Use::model),
      temporaries_(device_, MemoryLedger::Use::model),
      demand_(device_, MemoryLedger::Use::model) {
  if (ExpertPool* experts = parts_.decoder.expert_pool()) experts->set_capacity(parts_.plan.fewest_slots());
}

bool ModelMemory::make_way(uint64_t running_bytes) {
  demand_.resize(0);
  step_rows_ = 0;
  is_idle_ = running_bytes == 0;
  for (MemoryLedger* ledger : {&device_, &parts_.ledgers.host()}) {
    while (shortage_of(*ledger) > 0 && reclaim(ledger->figures().awaited, {})) continue;
  }
  unmet_bytes_ = 0;
  const uint64_t all = room();
  const uint64_t for_snapshots = (all - std::min(all, running_bytes)) / kSnapshotShare;
  while (parts_.pool.used_bytes() > running_bytes + for_snapshots && parts_.prefixes.evict(/*latest_too=*/false))
    continue;
  return device_.figures().awaited > 0;
}

uint64_t ModelMemory::room() const {
  uint64_t held = parts_.pool.bytes() + spare_weights_.bytes() + temporaries_.bytes();
  if (parts_.soft_tokens) held += parts_.soft_tokens->held_bytes(device_);
  if (&parts_.ledgers.host() == &device_) held += parts_.prefixes.host_bytes();
  return std::max<int64_t>(0, device_.figures().available() + static_cast<int64_t>(held));
}

void ModelMemory::check_limit(const Sequence& sequence, uint64_t bytes) const {
  if (bytes <= parts_.ledgers.limit_for(sequence.account)) return;
  throw TooLargeError(
      fmt::format("there is no room for the {} that {} tokens take beside the rest of this request; "
                  "raise {}, or ask for less",
                  format_bytes(bytes), sequence.length(), parts_.plan.budget().flag));
}

bool ModelMemory::reclaim(uint64_t bytes, BlockCounts wanted) {
  const int64_t lacking = std::max<int64_t>(1, static_cast<int64_t>(bytes) - device_.figures().available());
  if (resize_spare_weights(-lacking) || parts_.pool.trim(lacking, wanted)) return true;
  if (temporaries_.bytes() > parts_.plan.step_bytes(std::max(step_rows_, 1))) {
    discard_temporaries();
    return true;
  }
  if ((parts_.soft_tokens && parts_.soft_tokens->shed()) || parts_.prefixes.evict(/*latest_too=*/true)) return true;
  unmet_bytes_ = lacking;
  return false;
}

bool ModelMemory::grow(Reservation& reservation, uint64_t bytes) {
  while (!reservation.try_resize(bytes)) {
    if (!reclaim(bytes - reservation.bytes(), {})) return false;
  }
  return true;
}

// These return whether anything has changed.
bool ModelMemory::resize_spare_weights(int64_t change) {
  const int64_t bytes = static_cast<int64_t>(spare_weights_.bytes()) + change;
  if (ExpertPool* experts = parts_.decoder.expert_pool()) return resize_slots(*experts, bytes);
  return parts_.split && resize_promoted(*parts_.split, bytes);
}

bool ModelMemory::resize_slots(ExpertPool& experts, int64_t bytes) {
  const int before = experts.capacity();
  const int slots = std::min(parts_.plan.expert_slots_with(bytes), parts_.plan.expert_slots(0, 1));
  if (slots == before || (slots > before && !spare_weights_.try_resize(parts_.plan.slot_bytes(slots)))) return false;
  experts.set_capacity(slots);
  spare_weights_.resize(parts_.plan.slot_bytes(slots));
  return true;
}

// Loading a layer holds up a step, so each step takes one at most. A prompt would soon want the memory back.
bool ModelMemory::resize_promoted(SplitBackend& split, int64_t bytes) {
  const int before = split.promoted_layers();
  const bool may_grow = step_rows_ > 0 && step_rows_ <= kMostCpuRows;
  const int layers = std::min(parts_.plan.promoted_layers_with(bytes), before + (may_grow ? 1 : 0));
  if (layers == before || (layers > before && !spare_weights_.try_resize(parts_.plan.promoted_bytes(layers))))
    return false;
  split.set_promoted_layers(layers);
  spare_weights_.resize(parts_.plan.promoted_bytes(split.promoted_layers()));
  return true;
}

void ModelMemory::discard_temporaries() {
  parts_.decoder.discard_scratch();
  parts_.backend.discard_workspace();
  touched_rows_ = std::max(step_rows_, 1);
  temporaries_.resize(parts_.plan.step_bytes(touched_rows_));
}

bool ModelMemory::reserve_step(int rows) {
  if (rows > touched_rows_ && !grow(temporaries_, parts_.plan.step_bytes(rows))) return false;
  touched_rows_ = std::max(touched_rows_, rows);
  step_rows_ = rows;
  return true;
}

std::optional<EncoderWork> ModelMemory::reserve_encoder(Sequence& sequence, int rows, bool from_memory) {
  SoftTokens& soft_tokens = *parts_.soft_tokens;
  const std::vector<MediaRun>& media = sequence.text.media;
  EncoderWork work;
  SoftTokens::Needs most;
  for (size_t i = 0; i < media.size(); ++i) {
    if (sequence.soft_tokens[i] || !media[i].slots.overlaps({sequence.cache.length(), rows})) continue;
    sequence.soft_tokens[i] = soft_tokens.recall(media[i], from_memory);
    const bool is_for_other_tower = !work.runs.empty() && !media[work.runs[0]].input->sound != !media[i].input->sound;
    if (sequence.soft_tokens[i] || is_for_other_tower) continue;
    work.runs.push_back(i);
    const SoftTokens::Needs needs = soft_tokens.needs(media[i]);
    most = {std::max(most.least, needs.least), std::max(most.comfortable, needs.comfortable), needs.ledger};
  }
  if (work.runs.empty()) return work;

  for (const size_t run : work.runs) {
    Reservation& result = work.results.emplace_back(parts_.ledgers.host(), MemoryLedger::Use::model);
    if (!grow(result, soft_tokens.result_bytes(media[run]))) return std::nullopt;
  }
  // A tower stays loaded only where that costs no snapshot and no weights.
  uint64_t at_hand = soft_tokens.held_bytes(*most.ledger);
  if (most.ledger == &device_) at_hand += temporaries_.bytes() + parts_.pool.bytes() - parts_.pool.used_bytes();
  const bool may_keep =
      !parts_.plan.fills_spare() &&
      std::cmp_less_equal(most.comfortable, static_cast<int64_t>(at_hand) - shortage_of(*most.ledger));
  for (const bool keep : {true, false}) {
    if (keep && !may_keep) continue;
    if (grow(soft_tokens.engage(media[work.runs[0]], keep, work), keep ? most.comfortable : most.least)) return work;
    work.tower.reset();
  }
  return std::nullopt;
}

void ModelMemory::use_rest(uint64_t lacking) {
  KvPool& pool = parts_.pool;
  if (parts_.plan.fills_spare()) {
    pool.trim(pool.bytes());
    if (touched_rows_ > std::max(2 * step_rows_, kMaxDecodeRows)) discard_temporaries();
    resize_spare_weights(-shortage_of(device_));
  } else if (const uint64_t free = pool.bytes() - pool.used_bytes();
             is_idle_ && step_rows_ == 0 && free > kIdleBlockBytes) {
    pool.trim(free - kIdleBlockBytes);
  }
  lacking = std::max(lacking, unmet_bytes_);
  has_asked_ = lacking > 0 && parts_.ledgers.has_company();
  if (has_asked_) demand_.ask(lacking + std::max<int64_t>(device_.figures().available(), 0));
}

}  // namespace gemlet
