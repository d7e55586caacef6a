#include "engine/memory/ledgers.h"

#include <map>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/stop.h"
#include "base/stopwatch.h"
#include "os/machine.h"
#include "os/process_heap.h"

namespace gemlet {
namespace {

// Beside a GPU the host holds the driver, the program, and pinned experts, which leave it at least the larger of these.
constexpr uint64_t kGpuHostProgramBytes = 512 * kMiB;
constexpr uint64_t kLeastGpuHostBytes = kGiB;

constexpr const char* kHostName = "cpu";

// The ledger for what is free on one device, while any engine uses it.
struct Commons {
  std::weak_ptr<MemoryLedger> ledger;
  std::shared_ptr<int> company = std::make_shared<int>();
  std::map<std::string, std::weak_ptr<Reservation>> mapped;  // Weights, by the identity of their files.
};

std::mutex commons_mutex;

Commons& commons_of(const std::string& device) {
  static std::map<std::string, Commons> all;
  return all[device];
}

Budget find_host_budget(const Options& options) {
  const FreeMemory free = free_memory();
  // A machine may swap, but a cgroup kills.
  if (options.memory > 0 && (options.memory <= free.bytes || !free.limited_by_cgroup)) {
    return {options.memory, "--memory", "--memory"};
  }
  if (free.limited_by_cgroup) return {free.bytes, "free in the cgroup", "--memory", true};
  return {free.bytes - free.bytes / 20, "free on this machine", "--memory", true};  // Other programs need to breathe.
}

Budget find_gpu_budget(uint64_t free_bytes, const Options& options) {
  if (options.gpu_memory > 0 && options.gpu_memory <= free_bytes) {
    return {options.gpu_memory, "--gpu-memory", "--gpu-memory"};
  }
  return {free_bytes, "free on the GPU", "--gpu-memory", true};
}

std::shared_ptr<MemoryLedger> open_ledger(const std::string& device, const Budget& budget) {
  std::shared_ptr<MemoryLedger> ledger = budget.is_shared ? commons_of(device).ledger.lock() : nullptr;
  if (!ledger) ledger = MemoryLedger::make(budget.bytes, 0, budget.flag);
  if (budget.is_shared) commons_of(device).ledger = ledger;
  return ledger;
}

}  // namespace

Budget find_budget(const BackendTraits& traits, const Options& options, const std::string& identity) {
  Budget budget =
      traits.free_device_bytes ? find_gpu_budget(*traits.free_device_bytes, options) : find_host_budget(options);
  if (!budget.is_shared) return budget;

  const std::lock_guard lock(commons_mutex);
  Commons& commons = commons_of(traits.device);
  std::erase_if(commons.mapped, [](const auto& weights) { return weights.second.expired(); });
  const std::shared_ptr<MemoryLedger> ledger = commons.ledger.lock();
  if (!ledger) return budget;
  const MemoryLedger::Figures figures = ledger->figures();
  uint64_t left = figures.capacity - std::min(figures.capacity, figures.fixed);
  if (const std::shared_ptr<Reservation> mapped = commons.mapped[identity].lock()) left += mapped->bytes();

  // What the others hold in caches is not free, but they will give it back.
  budget.bytes += figures.model;
  if (left < budget.bytes && figures.fixed > 0) budget.source += ", beside this process's other models";
  budget.bytes = std::min(budget.bytes, left);
  return budget;
}

Ledgers::Ledgers(const MemoryPlan& plan, const BackendTraits& traits, const Options& options,
                 const std::string& identity) {
  const std::lock_guard lock(commons_mutex);
  host_ = device_ = open_ledger(traits.device, plan.budget());
  book(*device_, plan.fixed_bytes() - plan.mapped_bytes());
  std::weak_ptr<Reservation> unshared;
  std::weak_ptr<Reservation>& mapped = plan.budget().is_shared ? commons_of(traits.device).mapped[identity] : unshared;
  if (std::shared_ptr<Reservation> booked = mapped.lock(); booked && booked->bytes() >= plan.mapped_bytes()) {
    fixed_.push_back(std::move(booked));
  } else {
    book(*device_, plan.mapped_bytes());
    mapped = fixed_.back();
  }
  if (plan.budget().is_shared) company_ = commons_of(traits.device).company;
  device_->set_share(plan.request_share());

  if (traits.free_device_bytes) {
    Budget budget = find_host_budget(options);
    budget.bytes = std::max(budget.bytes, kLeastGpuHostBytes);
    const uint64_t pinned = plan.streams() ? std::min(plan.expert_bytes(), budget.bytes - kLeastGpuHostBytes) : 0;
    host_ = open_ledger(kHostName, budget);
    book(*host_, kGpuHostProgramBytes + options.reserved_memory + pinned);
    const MemoryLedger::Figures figures = host_->figures();
    host_->set_share((figures.capacity - std::min(figures.capacity, figures.fixed)) / 4);
  }
  host_->set_tidy(return_freed_memory);
}

void Ledgers::book(MemoryLedger& ledger, uint64_t bytes) {
  fixed_.emplace_back(std::make_shared<Reservation>(ledger, MemoryLedger::Use::fixed))->resize(bytes);
}

bool Ledgers::has_company() const { return company_.use_count() > 2; }

uint64_t Ledgers::limit_for(const MemoryAccount& account) const {
  const uint64_t limit = device_->figures().request_limit();
  return limit - std::min(limit, host_ == device_ ? account.held() : 0);
}

// Another engine gives way between two of its steps. One that is busy with a trace is not waited out.
void Ledgers::await_fixed(const StopCheck& should_stop) const {
  constexpr double kMostSeconds = 10;
  for (const Stopwatch waiting; waiting.seconds() < kMostSeconds;) {
    const MemoryLedger::Figures figures = device_->figures();
    if (figures.model == 0 || figures.fixed + figures.model <= figures.capacity) return;
    throw_if_stopped(should_stop);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace gemlet
