#include "server/model_pool.h"

#include <fmt/format.h>

#include <utility>

#include "base/stop.h"
#include "base/units.h"
#include "gemlet/limits.h"
#include "gemlet/process_budget.h"
#include "os/process_heap.h"
#include "server/api_error.h"

namespace gemlet::server {
namespace {

ModelPool::Time time_after(Duration wait) {
  constexpr auto kLongest = std::chrono::hours(24 * 365 * 100);  // The clock's range is under three centuries.
  return wait > kLongest ? ModelPool::Time::max() : std::chrono::system_clock::now() + wait;
}

}  // namespace

ModelPool::ModelPool(Catalog catalog, const ServerSettings& settings)
    : catalog_(std::move(catalog)),
      settings_(settings),
      slots_(catalog_.sources.size()),
      timer_([this] { unload_as_they_expire(); }) {}

ModelPool::~ModelPool() {
  {
    const Lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  timer_.join();
}

void ModelPool::acquire(Claim& claim, const StopCheck& should_stop) {
  Lock lock(mutex_);
  if (queue_.empty()) note_progress();
  queue_.push_back(&claim);
  const Slot& slot = slots_[claim.source];
  try {
    while (claim.model == nullptr) {
      if (slot.model && !slot.must_leave && !claim.is_alone) return grant(claim);
      throw_if_stopped(should_stop);
      if (queue_.front() == &claim && changes_ == 0 && make_way(lock, claim)) continue;
      refuse_if_deadlocked(claim);
      changed_.wait_until(lock, time_after(kStopInterval));
    }
  } catch (...) {
    leave_queue(claim);
    throw;
  }
}

void ModelPool::release(Claim& claim, std::optional<Duration> keep_alive) {
  Lock lock(mutex_);
  Slot& slot = slots_[claim.source];
  if (std::exchange(claim.model, nullptr) != nullptr) {
    --slot.users;
    slot.lone_users -= claim.is_alone;
    slot.last_use = Clock::now();
    note_progress();
  } else if (!keep_alive) {
    return;
  }
  const Duration stay = keep_alive.value_or(catalog_.sources[claim.source].keep_alive);
  slot.expiry = time_after(stay);
  if (keep_alive) slot.was_dismissed = stay == Duration::zero();
  const bool leaves = slot.was_dismissed || stay == Duration::zero();
  // Here and not on the timer's thread, so that it has gone when the client has its response.
  if (leaves && slot.model && slot.users == 0) unload(lock, claim.source);
  changed_.notify_all();
}

bool ModelPool::has_company(size_t source) const {
  const Lock lock(mutex_);
  return std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.model && &slot != &slots_[source]; });
}

std::optional<ModelPool::Time> ModelPool::expiry(size_t source) const {
  const Lock lock(mutex_);
  const Slot& slot = slots_[source];
  if (!slot.model) return std::nullopt;
  return slot.users > 0 ? time_after(catalog_.sources[source].keep_alive) : slot.expiry;
}

void ModelPool::check_files() const {
  const Lock lock(mutex_);
  for (const Slot& slot : slots_) {
    if (slot.model && slot.model->check_files) slot.model->check_files();
  }
}

void ModelPool::grant(Claim& claim) {
  Slot& slot = slots_[claim.source];
  claim.model = slot.model.get();
  slot.was_dismissed = false;
  ++slot.users;
  slot.lone_users += claim.is_alone;
  leave_queue(claim);
}

void ModelPool::leave_queue(Claim& claim) {
  const bool was_first = queue_.front() == &claim;
  queue_.remove(&claim);
  if (!was_first) return;
  for (Slot& slot : slots_) slot.must_leave = false;
  lacks_room_ = false;
  if (!queue_.empty()) changed_.notify_all();
}

// One step towards serving the first claim in the queue. Returns false if it has to wait.
bool ModelPool::make_way(Lock& lock, Claim& claim) {
  choose_who_leaves(claim);
  if (std::ranges::any_of(slots_, [](const Slot& slot) { return slot.must_leave && slot.users > 0; })) return false;
  if (const auto idle = std::ranges::find(slots_, true, &Slot::must_leave); idle != slots_.end()) {
    unload(lock, idle - slots_.begin());
    return true;
  }
  if (!slots_[claim.source].model && !load(lock, claim)) return false;
  for (Claim* waiting : std::list(queue_)) {
    if (waiting->source == claim.source && (waiting == &claim || !waiting->is_alone)) grant(*waiting);
  }
  return true;
}

void ModelPool::choose_who_leaves(const Claim& claim) {
  std::vector<size_t> others;
  for (size_t source = 0; source < slots_.size(); ++source) {
    slots_[source].must_leave = false;
    if (slots_[source].model && source != claim.source) others.push_back(source);
  }
  std::ranges::sort(others, std::greater(),
                    [&](size_t source) { return std::pair(slots_[source].users > 0, slots_[source].last_use); });

  std::vector<const ModelReport*> staying{&catalog_.sources[claim.source].report};
  for (const size_t source : others) {
    Slot& slot = slots_[source];
    staying.push_back(&catalog_.sources[source].report);
    slot.must_leave = claim.is_alone || lacks_room_ || slot.lone_users > 0 || !fit_together(staying);
    if (slot.must_leave) staying.pop_back();
  }
}

// Returns false if requests hold the memory that the model needs. Other models give back their caches by themselves.
bool ModelPool::load(Lock& lock, Claim& claim) {
  const ModelSource& source = catalog_.sources[claim.source];
  const auto room_after = [this](uint64_t bytes) {
    const MemoryLedger::Figures figures = catalog_.memory->figures();
    return figures.capacity - std::min(figures.capacity, figures.fixed + bytes);
  };
  const auto fits = [&](uint64_t bytes) { return catalog_.memory->figures().requests <= room_after(bytes); };
  const uint64_t needed = source.report.uses_gpu_memory ? source.report.host_weight_bytes : source.report.loaded_bytes;
  const bool is_only_one = std::ranges::none_of(slots_, [](const Slot& slot) { return slot.model != nullptr; });
  if (is_only_one && claim.account.held() > room_after(needed)) {
    throw TooLargeError(
        fmt::format("this request takes {}, which leaves no room for its model; raise --memory, or send less",
                    format_bytes(claim.account.held())));
  }

  const Clock::time_point start = Clock::now();
  std::unique_ptr<Model> model;
  if (fits(needed)) {
    without_lock(lock, [&] {
      auto opened = std::make_unique<Model>(source.open());
      if (!fits(0)) return;  // A request grew meanwhile.
      if (opened->load) opened->load();
      log(claim.source, fmt::format("loaded in {:.1f} s", std::chrono::duration<double>(Clock::now() - start).count()));
      model = std::move(opened);
    });
  }
  lacks_room_ = !model;
  slots_[claim.source].model = std::move(model);
  if (!lacks_room_) note_progress();
  return !lacks_room_;
}

void ModelPool::unload(Lock& lock, size_t source) {
  std::unique_ptr<Model> model = std::move(slots_[source].model);
  slots_[source].must_leave = false;
  without_lock(lock, [&] {
    model.reset();
    return_freed_memory();
    log(source, "unloaded");
  });
}

// Requests to the models that are loaded go on meanwhile.
void ModelPool::without_lock(Lock& lock, const std::function<void()>& change) {
  ++changes_;
  lock.unlock();
  std::exception_ptr failure;
  try {
    change();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --changes_;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

// The ledger expects every request that holds memory to end by itself. One that waits for a model does not, if the
// requests that keep that model out wait for its memory. The largest is then sent away, which frees the most.
void ModelPool::refuse_if_deadlocked(const Claim& claim) {
  uint64_t held = 0;
  uint64_t most = 0;
  for (const Claim* waiting : queue_) {
    held += waiting->account.held();
    most = std::max(most, waiting->account.held());
  }
  const MemoryLedger::Figures figures = catalog_.memory->figures();
  if (changes_ > 0 || !(lacks_room_ || figures.waiting > 0 || held > figures.share)) return note_progress();
  if (Clock::now() < last_progress_.load() + settings_.deadlock_time || claim.account.held() < most) return;
  throw ApiError(429, "the server has no memory to keep this request while another model is at work; try again shortly",
                 {}, "rate_limit_exceeded");
}

void ModelPool::unload_as_they_expire() {
  Lock lock(mutex_);
  while (!is_closing_) {
    const auto expiry_of = [](const Slot& slot) { return slot.model && slot.users == 0 ? slot.expiry : Time::max(); };
    const auto next = std::ranges::min_element(slots_, {}, expiry_of);
    const Time time = expiry_of(*next);
    if (time == Time::max()) {
      changed_.wait(lock);
    } else if (time > std::chrono::system_clock::now()) {
      changed_.wait_until(lock, time);
    } else {
      unload(lock, next - slots_.begin());
    }
  }
}

void ModelPool::log(size_t source, std::string_view event) const {
  const auto named = std::ranges::find(catalog_.names, source, &ModelName::source);
  if (settings_.log) settings_.log(fmt::format("{} was {}", named->name, event));
}

}  // namespace gemlet::server
