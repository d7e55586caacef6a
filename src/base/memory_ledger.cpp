#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <list>
#include <mutex>
#include <utility>

#include "base/numbers.h"
#include "base/stop.h"
#include "base/units.h"
#include "gemlet/limits.h"
#include "gemlet/memory.h"

namespace gemlet {
namespace {

constexpr uint64_t kCushionBytes = 16 * kMiB;  // The most of the share that models leave free.
constexpr uint64_t kTidiedBytes = 2 * kMiB;

// A quarter of the share is kept for requests this small, so that a few large uploads cannot lock them out.
constexpr uint64_t kSmallAccountBytes = 512 * kKiB;

}  // namespace

struct MemoryLedger::Account::Books {
  std::shared_ptr<MemoryLedger> ledger;
  std::atomic<uint64_t> held = 0;
};

struct MemoryLedger::Entry {
  std::shared_ptr<MemoryLedger> ledger;
  Use use = Use::request;
  std::shared_ptr<Account::Books> account;
  std::string purpose;
  std::atomic<uint64_t> bytes = 0;  // The thread that frees memory makes the grant.
  uint64_t wanted = 0;              // More than `bytes` while it is in the queue.
  std::condition_variable granted;
};

struct MemoryLedger::State {
  void book(Entry& entry, uint64_t bytes) {
    const uint64_t change = bytes - entry.bytes.exchange(bytes);  // Wraps around for a release.
    (entry.use == Use::fixed ? now.fixed : entry.use == Use::model ? now.model : now.requests) += change;
    if (entry.account) entry.account->held += change;
  }

  uint64_t held_by_small_ones() const { return now.requests - (large ? large->held.load() : 0); }

  // `promised` is what earlier small requests in the queue are to get.
  bool is_within_share(const Account::Books& account, uint64_t more, uint64_t promised) const {
    const uint64_t room = account.held + more <= kSmallAccountBytes ? now.share : now.share - now.share / 4;
    return held_by_small_ones() + promised + more <= room;
  }

  bool has_room(Use use, uint64_t more) const {
    if (use == Use::model) return std::cmp_less_equal(more, now.available());
    return more <= now.capacity && now.fixed + now.model + now.requests <= now.capacity - more;
  }

  bool may_take_now(const Entry& entry, uint64_t more) const {
    if (entry.use == Use::fixed) return true;
    return has_room(entry.use, more) && (!entry.account || is_within_share(*entry.account, more, /*promised=*/0));
  }

  bool is_large_one_growing() const {
    return std::ranges::any_of(
        queue, [&](const Entry* entry) { return entry->wanted > entry->bytes && entry->account == large; });
  }

  void let_large_one_shrink() {
    if (!large || is_large_one_growing()) return;
    if (large->held == 0 || now.requests <= now.share - now.share / 4) large = nullptr;
  }

  // One that holds more can take the large one's place, as the others then hold less together. Otherwise a request that
  // was large for a moment would keep them all waiting until the end of its answer.
  bool may_become_large(const Account::Books& account) const {
    return !large || (account.held > large->held && !is_large_one_growing());
  }

  // Grants what it can, in the order of asking.
  void settle() {
    // A share is lowered only as the small requests leave it, or the large one could wait for those that wait for it.
    now.share = std::max(intended_share, std::min(now.share, held_by_small_ones()));
    let_large_one_shrink();
    uint64_t promised = 0;
    now.awaited = 0;
    queue.remove_if([&](Entry* entry) {
      const uint64_t more = entry->wanted - entry->bytes;
      if (entry->account && entry->account != large && !is_within_share(*entry->account, more, promised)) {
        if (!may_become_large(*entry->account)) return false;
        large = entry->account;
      }
      if (has_room(entry->use, more)) {
        book(*entry, entry->wanted);
        entry->granted.notify_one();
        return true;
      }
      now.awaited += more;
      if (entry->account && entry->account != large) promised += more;
      return false;
    });
    now.waiting = static_cast<int>(queue.size());
    if (now.awaited == 0 && now.fixed + now.model + now.requests <= now.capacity) return;
    for (const std::function<void()>& notify : watchers) notify();
  }

  bool ask(Entry& entry, uint64_t bytes) {
    const bool was_queued = entry.wanted > entry.bytes;
    if (!was_queued && bytes == entry.bytes) return true;  // Or idle engines would keep waking each other.
    if (bytes <= entry.bytes || entry.use == Use::fixed) {
      if (was_queued) queue.remove(&entry);
      book(entry, bytes);
    } else {
      if (entry.account) check_limit(entry, bytes);
      if (!was_queued) queue.push_back(&entry);
    }
    entry.wanted = bytes;
    settle();
    return entry.bytes == bytes;
  }

  void check_limit(const Entry& entry, uint64_t bytes) const {
    const uint64_t others = entry.account->held - entry.bytes;
    if (bytes <= now.request_limit() && others + bytes <= now.request_limit()) return;
    throw TooLargeError(fmt::format(
        "there is no room for the {} that {} may take{}, as one request can have {} in all; raise {}, or ask for less",
        format_bytes(bytes), entry.purpose,
        bytes > now.request_limit() ? "" : fmt::format(" beside the request's other {}", format_bytes(others)),
        format_bytes(now.request_limit()), option));
  }

  std::mutex mutex;
  Figures now;
  uint64_t intended_share = 0;
  std::string option;
  std::atomic<void (*)()> tidy = nullptr;
  std::list<Entry*> queue;
  std::shared_ptr<Account::Books> large;
  std::list<std::function<void()>> watchers;
};

uint64_t MemoryLedger::Figures::request_limit() const { return capacity - std::min(capacity, fixed + share); }

int64_t MemoryLedger::Figures::available() const {
  return static_cast<int64_t>(capacity - fixed - model - std::max(requests, std::min(share, kCushionBytes)));
}

uint64_t MemoryLedger::Account::held() const { return books_ ? books_->held.load() : 0; }

uint64_t MemoryLedger::Account::limit() const {
  return books_ ? books_->ledger->figures().request_limit() : std::numeric_limits<uint64_t>::max();
}

MemoryLedger::MemoryLedger() : state_(std::make_unique<State>()) {}
MemoryLedger::~MemoryLedger() = default;

std::shared_ptr<MemoryLedger> MemoryLedger::make(uint64_t capacity, uint64_t share, std::string option) {
  std::shared_ptr<MemoryLedger> ledger(new MemoryLedger());
  ledger->state_->now = {.capacity = std::min<uint64_t>(capacity, uint64_t{1} << 62), .share = share};
  ledger->state_->intended_share = share;
  ledger->state_->option = std::move(option);
  return ledger;
}

MemoryLedger::Account MemoryLedger::open_account() {
  Account account;
  account.books_ = std::make_shared<Account::Books>();
  account.books_->ledger = shared_from_this();
  return account;
}

MemoryLedger::Figures MemoryLedger::figures() const {
  const std::lock_guard lock(state_->mutex);
  return state_->now;
}

void MemoryLedger::set_share(uint64_t bytes) {
  const std::lock_guard lock(state_->mutex);
  state_->intended_share = bytes;
  state_->settle();
}

void MemoryLedger::set_tidy(void (*tidy)()) { state_->tidy = tidy; }

std::shared_ptr<void> MemoryLedger::watch(std::function<void()> notify) {
  const std::lock_guard lock(state_->mutex);
  const auto place = state_->watchers.insert(state_->watchers.end(), std::move(notify));
  return {nullptr, [self = shared_from_this(), place](void* /*nothing*/) {
            const std::lock_guard leaving(self->state_->mutex);
            self->state_->watchers.erase(place);
          }};
}

Reservation::Reservation() noexcept = default;
Reservation::Reservation(Reservation&&) noexcept = default;

Reservation::Reservation(const MemoryAccount& account, std::string purpose) {
  if (!account) return;
  entry_.reset(
      new MemoryLedger::Entry{account.books_->ledger, MemoryLedger::Use::request, account.books_, std::move(purpose)});
}

Reservation::Reservation(MemoryLedger& ledger, MemoryLedger::Use use)
    : entry_(new MemoryLedger::Entry{ledger.shared_from_this(), use}) {}

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  Reservation given_up(std::move(other));
  std::swap(entry_, given_up.entry_);
  return *this;
}

Reservation::~Reservation() { ask(0); }  // NOLINT(bugprone-exception-escape): only growing is refused.

uint64_t Reservation::bytes() const { return entry_ ? entry_->bytes.load() : 0; }

bool Reservation::ask(uint64_t bytes) {
  if (!entry_) return true;
  MemoryLedger::State& state = *entry_->ledger->state_;
  const bool frees_much = entry_->account && entry_->bytes > bytes && entry_->bytes - bytes >= kTidiedBytes;
  if (const auto tidy = state.tidy.load(); tidy && frees_much) tidy();
  const std::lock_guard lock(state.mutex);
  return state.ask(*entry_, bytes);
}

void Reservation::resize(uint64_t bytes, const StopCheck& should_stop) {
  const uint64_t before = this->bytes();
  if (ask(bytes)) return;
  const auto is_granted = [&] {
    std::unique_lock lock(entry_->ledger->state_->mutex);
    return entry_->granted.wait_until(lock, std::chrono::system_clock::now() + kStopInterval,
                                      [&] { return entry_->bytes == bytes; });
  };
  try {
    // Asking again refuses what has ceased to be possible, as when another engine has been loaded.
    while (!is_granted() && !ask(bytes)) {
      throw_if_stopped(should_stop);
    }
  } catch (...) {
    ask(before);
    throw;
  }
}

bool Reservation::try_resize(uint64_t bytes) {
  if (!entry_ || bytes <= entry_->bytes) return ask(bytes);
  MemoryLedger::State& state = *entry_->ledger->state_;
  const std::lock_guard lock(state.mutex);
  if (bytes > entry_->bytes && !state.may_take_now(*entry_, bytes - entry_->bytes)) return false;
  state.queue.remove(entry_.get());
  state.book(*entry_, entry_->wanted = bytes);
  state.settle();
  return true;
}

}  // namespace gemlet
