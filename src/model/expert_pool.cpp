#include "model/expert_pool.h"

#include <algorithm>
#include <utility>

#include "gemlet/error.h"

namespace gemlet {
namespace {

// Within a layer, reading further ahead keeps the drive no busier, and evicts experts that were worth keeping.
constexpr int kReadAhead = 16;

// With guesses, a prompt has this many under way, which a drive reads in about the time of a short prompt's attention.
constexpr int kPromptReadAhead = 64;

// A prompt's experts go out a few at a time, so that their slots free up and reading goes on during the arithmetic.
constexpr size_t kPromptBatch = 4;

// A trained router foretells about two thirds of the next one's choices, and reading all of those guesses has been seen
// to halve the speed. So each rank has to earn its reads, over its last few dozen guesses.
constexpr float kTrustedShare = 0.7F;
constexpr float kGuessMemory = 32;

std::vector<int> descending_set(std::span<const int32_t> choices) {
  std::vector<int> experts(choices.begin(), choices.end());
  std::ranges::sort(experts, std::greater());
  experts.erase(std::unique(experts.begin(), experts.end()), experts.end());
  return experts;
}

}  // namespace

ExpertPool::ExpertPool(std::unique_ptr<ExpertSlots> slots, int slot_count, std::span<const StoredExperts> layers)
    : slots_(std::move(slots)),
      guessing_slots_(dynamic_cast<GuessingSlots*>(slots_.get())),
      experts_per_layer_(layers.front().gate.count),
      capacity_(slot_count),
      cache_(experts_per_layer_ * static_cast<int>(layers.size()), slot_count) {
  for (const StoredExperts& layer : layers) expert_bytes_.push_back(layer.bytes() / experts_per_layer_);
  cache_.set_capacity(slots_->usable_slots(capacity_));
}

std::vector<int> ExpertPool::absent(int layer, std::span<const int32_t> choices) const {
  const int first = layer * experts_per_layer_;
  std::vector<int> experts;
  for (const int expert : choices) {
    if (!cache_.find(first + expert) && std::ranges::count(experts, expert) == 0) experts.push_back(expert);
  }
  std::ranges::stable_sort(experts, std::greater(), [&](int expert) { return cache_.uses(first + expert); });
  return experts;
}

void ExpertPool::request(int layer, std::span<const int32_t> choices, int per_row, std::span<const int> left_out) {
  layer_ = layer;
  cache_.set_capacity(slots_->usable_slots(capacity_));
  const int rows = static_cast<int>(choices.size()) / per_row;
  in_order_ = rows > kMaxDecodeRows;
  for (int i = 0; i < std::ssize(choices); ++i) cache_.note_use(number_of(choices[i]), rows - 1 - i / per_row);

  wanted_ = descending_set(choices);
  for (const int expert : left_out) std::erase(wanted_, expert);
  counts_.misses += left_out.size();
  counts_.left_out += left_out.size();
  const auto needs_link = [&](int expert) {
    const std::optional<int> slot = cache_.find(number_of(expert));
    return !slot || slot == restocked_;
  };
  if (restocked_ && std::ranges::any_of(wanted_, needs_link)) end_restocking();
  settle_guesses();
  // Where the order is free, hits are claimed first so that no miss can evict them.
  if (!in_order_)
    std::partition(wanted_.begin(), wanted_.end(), [&](int expert) { return !cache_.find(number_of(expert)); });
  claim_more();
}

bool ExpertPool::restock(int expert) {
  if (!slots_->fills_aside()) return false;
  end_restocking();
  if (!cache_.is_worth_a_slot(number_of(expert))) return false;
  const int slot = cache_.admit(number_of(expert)).value();
  cache_.set_pinned(slot, true);
  restocked_ = slot;
  counts_.bytes_read += expert_bytes_[layer_];
  slots_->fill(slot, layer_, expert);
  return true;
}

void ExpertPool::end_restocking() {
  const std::optional<int> slot = std::exchange(restocked_, std::nullopt);
  if (!slot) return;
  cache_.set_pinned(*slot, false);
  if (!wait_quietly(*slot)) cache_.evict(*slot);
}

void ExpertPool::guess_next_layer(std::span<const int32_t> likely) {
  end_restocking();
  // A guess never takes a slot that this layer or the next may need.
  auto spare = cache_.capacity() - std::ssize(wanted_) - std::ssize(claimed_) - std::ssize(wrongly_guessed_) -
               std::ssize(likely);
  spare = std::min<ptrdiff_t>(spare, guessing_slots_->room_for_guesses());
  for (int rank = 0; rank < std::ssize(likely); ++rank) {
    if (guess(rank, likely[rank], spare > 0)) --spare;
  }
}

bool ExpertPool::takes_guesses_of_prompts() const {
  return guessing_slots_ && guessing_slots_->room_for_guesses() >= kPromptReadAhead &&
         cache_.capacity() >= 2 * kReadAhead;
}

void ExpertPool::guess_next_layer_of_prompt(std::span<const int32_t> choices) { likely_ = descending_set(choices); }

// Guesses pin at most half of the slots, so a layer always finds one for the expert that it needs next.
int ExpertPool::read_ahead() const {
  return in_order_ && takes_guesses_of_prompts() ? std::min(kPromptReadAhead, cache_.capacity() / 2) : kReadAhead;
}

// Notes a guess at an absent expert of the next layer. Returns whether it is also being read.
bool ExpertPool::guess(int rank, int expert, bool has_room) {
  const int number = number_of(expert) + experts_per_layer_;
  if (cache_.find(number)) return false;
  const std::optional<int> slot = has_room && share_right_[rank] > kTrustedShare ? cache_.admit(number) : std::nullopt;
  guesses_.push_back({rank, expert, slot});
  if (!slot) return false;
  cache_.set_pinned(*slot, true);
  guessing_slots_->guess(*slot, layer_ + 1, expert);
  return true;
}

void ExpertPool::settle_guesses() {
  for (const auto& [rank, expert, slot] : guesses_) {
    const bool right = std::ranges::count(wanted_, expert) > 0;
    share_right_[rank] += ((right ? 1.0F : 0.0F) - share_right_[rank]) / kGuessMemory;
    if (!slot) continue;
    counts_.bytes_wasted += guessing_slots_->settle(*slot, right);
    counts_.guessed += right ? 1 : 0;
    (right ? rightly_guessed_ : wrongly_guessed_).push_back(*slot);
  }
  guesses_.clear();
  likely_.clear();
}

void ExpertPool::claim_more() {
  auto reading = std::ranges::count(claimed_, true, &Claim::missed);
  for (; !wanted_.empty(); wanted_.pop_back()) {
    const int expert = wanted_.back();
    std::optional<int> slot = cache_.find(number_of(expert));
    const bool missed = !slot || std::erase(rightly_guessed_, *slot) > 0;
    if (!slot) {
      if (reading >= read_ahead()) return;
      slot = cache_.admit(number_of(expert));
      if (!slot) return;
      slots_->fill(*slot, layer_, expert);
    }
    reading += missed ? 1 : 0;
    claim(expert, *slot, missed);
  }
  for (; !likely_.empty() && reading + std::ssize(guesses_) < read_ahead(); likely_.pop_back()) {
    guess(kPromptRank, likely_.back(), /*has_room=*/true);
  }
}

void ExpertPool::claim(int expert, int slot, bool missed) {
  ++(missed ? counts_.misses : counts_.hits);
  if (missed) counts_.bytes_read += expert_bytes_[layer_];
  cache_.set_pinned(slot, true);
  claimed_.push_back({{expert, slot}, missed});
}

std::span<const SlottedExpert> ExpertPool::next() {
  release_handed_out();
  claim_more();
  if (claimed_.empty()) {
    release_wrong_guesses();
    return {};
  }

  const auto is_ready = [&](const Claim& one) { return !one.missed || slots_->ready(one.place.slot); };
  if (in_order_ || std::ranges::none_of(claimed_, is_ready)) slots_->wait(claimed_.front().place.slot);
  for (auto it = claimed_.begin(); it != claimed_.end();) {
    if (is_ready(*it)) {
      if (it->missed) slots_->wait(it->place.slot);  // Throws if the read failed.
      handed_out_.push_back(it->place);
      it = claimed_.erase(it);
      if (in_order_ && handed_out_.size() == kPromptBatch) break;
    } else if (in_order_) {
      break;
    } else {
      ++it;
    }
  }
  return handed_out_;
}

void ExpertPool::release_handed_out() {
  for (const SlottedExpert& place : handed_out_) cache_.set_pinned(place.slot, false);
  handed_out_.clear();
}

void ExpertPool::release_wrong_guesses() {
  for (const int slot : wrongly_guessed_) {
    wait_quietly(slot);
    cache_.evict(slot);
  }
  wrongly_guessed_.clear();
}

void ExpertPool::abandon() {
  release_handed_out();
  wanted_.clear();
  settle_guesses();
  for (const int slot : std::exchange(rightly_guessed_, {})) wrongly_guessed_.push_back(slot);
  release_wrong_guesses();
  for (const auto& [place, missed] : claimed_) {
    cache_.set_pinned(place.slot, false);
    if (!wait_quietly(place.slot)) cache_.evict(place.slot);
  }
  claimed_.clear();
}

// For a fill whose failure nobody needs to hear of. Returns whether it succeeded.
bool ExpertPool::wait_quietly(int slot) {
  try {
    slots_->wait(slot);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void ExpertPool::set_capacity(int slots) {
  end_restocking();
  const int before = std::exchange(capacity_, std::clamp(slots, 1, cache_.slots()));
  if (capacity_ < before) slots_->discard(capacity_);
  cache_.set_capacity(slots_->usable_slots(capacity_));
}

}  // namespace gemlet
