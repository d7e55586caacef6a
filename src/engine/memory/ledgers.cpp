#include "engine/memory/ledgers.h"

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/stop.h"
#include "base/stopwatch.h"
#include "gemlet/process_budget.h"
#include "os/machine.h"
#include "os/process_heap.h"

namespace gemlet {
namespace {

// Beside a GPU the host holds the driver, the program, and its share of the weights, which leave it at least the larger
// of these.
constexpr uint64_t kGpuHostProgramBytes = 512 * kMiB;
constexpr uint64_t kLeastGpuHostBytes = kGiB;

// A desktop takes more of its card as windows open, and stutters if it cannot.
constexpr uint64_t kDisplayBytes = 512 * kMiB;

constexpr const char* kHostName = "cpu";

// The ledger for what is free on one device, while any engine uses it.
struct Commons {
  std::weak_ptr<MemoryLedger> ledger;
  std::shared_ptr<int> company = std::make_shared<int>();
  std::map<std::string, std::weak_ptr<Reservation>> mapped;  // Weights, by the identity of their files.
  std::weak_ptr<Reservation> driver;                         // What a GPU needs of the host.
  std::list<const MemoryPlan*> tenants;                      // The engines of a ProcessBudget.
};

// What a ProcessBudget keeps.
struct Process {
  std::map<std::string, Budget> budgets;  // By device.
  uint64_t reserved_bytes = 0;
  std::shared_ptr<MemoryLedger> host;
  Reservation program;
  bool has_cpu_plan = false;  // The budget must then hold as it was given, even if it is too small for a GPU.

  // What a GPU that shares the host's memory can reach limits the ledger, unless a model has turned to the CPU.
  std::optional<uint64_t> reachable_bytes;
  bool has_left_gpu = false;
};

std::mutex commons_mutex;
std::optional<Process> process;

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

// A GPU that shares the host's memory shares its ledger.
std::string memory_name(const BackendTraits& traits) { return traits.free_device_bytes ? traits.device : kHostName; }

Budget find_gpu_budget(uint64_t free_bytes, bool may_drive_display, const Options& options) {
  if (options.gpu_memory > 0 && options.gpu_memory <= free_bytes) {
    return {options.gpu_memory, "--gpu-memory", "--gpu-memory"};
  }
  if (!may_drive_display || options.gpu_memory > 0) return {free_bytes, "free on the GPU", "--gpu-memory", true};
  return {free_bytes - std::min(free_bytes, kDisplayBytes), "free on the GPU, less room for a display", "--gpu-memory",
          true};
}

std::shared_ptr<MemoryLedger> open_ledger(const std::string& device, const Budget& budget) {
  std::shared_ptr<MemoryLedger> ledger = budget.is_shared ? commons_of(device).ledger.lock() : nullptr;
  if (!ledger) ledger = MemoryLedger::make(budget.bytes, 0, budget.flag);
  if (budget.is_shared) commons_of(device).ledger = ledger;
  return ledger;
}

Budget shared(Budget budget) {
  budget.is_shared = true;
  return budget;
}

Budget within_reach(Budget budget, std::optional<uint64_t> reachable_bytes) {
  if (reachable_bytes.value_or(UINT64_MAX) >= budget.bytes) return budget;
  budget.bytes = *reachable_bytes;
  budget.source = "all that the GPU can reach";
  return budget;
}

Budget beside_gpu(Budget budget) {
  budget.bytes = std::max(budget.bytes, kLeastGpuHostBytes);
  return budget;
}

Budget host_budget_beside_gpu(const Options& options) {
  return beside_gpu(process ? process->budgets.at(kHostName) : find_host_budget(options));
}

// What other engines have booked may not be loaded yet, and so still count as free.
uint64_t find_host_room(const Options& options) {
  Budget budget = host_budget_beside_gpu(options);
  if (const auto ledger = budget.is_shared && !process ? commons_of(kHostName).ledger.lock() : nullptr) {
    const MemoryLedger::Figures figures = ledger->figures();
    budget.bytes = std::min(budget.bytes, figures.capacity - std::min(figures.capacity, figures.fixed));
  }
  return budget.bytes - std::min(budget.bytes, kLeastGpuHostBytes + options.reserved_memory);
}

std::shared_ptr<MemoryLedger> open_process_ledger() {
  if (process->host) return process->host;
  const Budget budget =
      within_reach(process->budgets.at(kHostName), process->has_left_gpu ? std::nullopt : process->reachable_bytes);
  commons_of(kHostName).ledger.reset();
  const bool is_for_gpu = process->budgets.size() > 1 && !process->has_cpu_plan;
  process->host = open_ledger(kHostName, is_for_gpu ? beside_gpu(budget) : budget);
  process->host->set_share(kLeastShareBytes);
  process->program = Reservation(*process->host, MemoryLedger::Use::fixed);
  process->program.resize(kProgramBytes + process->reserved_bytes);
  return process->host;
}

// Requests get no more than leaves each of the engines its full context.
void share_out(MemoryLedger& ledger, const std::list<const MemoryPlan*>& tenants) {
  if (tenants.empty()) return;
  const auto loaded_bytes = [](const MemoryPlan* plan) { return plan->fixed_bytes() - plan->process_bytes(); };
  uint64_t all = 0;
  for (const MemoryPlan* plan : tenants) all += loaded_bytes(plan);
  uint64_t share = UINT64_MAX;
  for (const MemoryPlan* plan : tenants) share = std::min(share, plan->request_share(all - loaded_bytes(plan)));
  ledger.set_share(share);
}

std::shared_ptr<void> add_tenant(Commons& commons, const std::shared_ptr<MemoryLedger>& ledger,
                                 const MemoryPlan& plan) {
  commons.tenants.push_back(&plan);
  share_out(*ledger, commons.tenants);
  return {nullptr, [&commons, ledger, &plan](void* /*nothing*/) {
            const std::lock_guard lock(commons_mutex);
            commons.tenants.remove(&plan);
            share_out(*ledger, commons.tenants);
          }};
}

}  // namespace

ProcessBudget::ProcessBudget(const Options& options) {
  const std::lock_guard lock(commons_mutex);
  if (process) fail(ErrorKind::usage, "this process has a ProcessBudget already");
  process = Process{{{kHostName, shared(find_host_budget(options))}}, options.reserved_memory};
}

ProcessBudget::~ProcessBudget() {
  const std::lock_guard lock(commons_mutex);
  process.reset();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): there is no such ledger without the object.
std::shared_ptr<MemoryLedger> ProcessBudget::memory() const {
  const std::lock_guard lock(commons_mutex);
  return open_process_ledger();
}

Budget find_budget(const BackendTraits& traits, const Options& options, const std::string& identity) {
  Budget budget = traits.free_device_bytes
                      ? find_gpu_budget(*traits.free_device_bytes, traits.may_drive_display, options)
                      : within_reach(find_host_budget(options), traits.reachable_bytes);
  const std::lock_guard lock(commons_mutex);
  if (traits.free_device_bytes) budget.host_room = find_host_room(options);
  if (process) {
    process->has_cpu_plan |= !traits.free_device_bytes;
    process->has_left_gpu |= options.device == Device::cpu;
    if (traits.reachable_bytes) process->reachable_bytes = traits.reachable_bytes;
    const Budget& kept = process->budgets.try_emplace(memory_name(traits), shared(budget)).first->second;
    return within_reach(kept, traits.reachable_bytes);
  }
  if (!budget.is_shared) return budget;

  Commons& commons = commons_of(memory_name(traits));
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
  if (process) host_ = open_process_ledger();
  device_ = open_ledger(memory_name(traits), plan.budget());
  Commons& commons = commons_of(memory_name(traits));
  book(*device_, plan.fixed_bytes() - plan.mapped_bytes() - (process ? plan.process_bytes() : 0));
  std::weak_ptr<Reservation> unshared;
  book_once(*device_, plan.mapped_bytes(), plan.budget().is_shared ? commons.mapped[identity] : unshared);
  if (plan.budget().is_shared) company_ = commons.company;

  if (traits.free_device_bytes) {
    if (process) {
      book_once(*host_, kGpuHostProgramBytes - kProgramBytes, commons.driver);
      book(*host_, plan.host_bytes());
    } else {
      host_ = open_ledger(kHostName, host_budget_beside_gpu(options));
      book(*host_, kGpuHostProgramBytes + options.reserved_memory + plan.host_bytes());
    }
    const MemoryLedger::Figures figures = host_->figures();
    host_->set_share((figures.capacity - std::min(figures.capacity, figures.fixed)) / 4);
  } else {
    host_ = device_;
  }
  host_->set_tidy(return_freed_memory);
  if (process) {
    tenancy_ = add_tenant(commons, device_, plan);
  } else {
    device_->set_share(plan.request_share());
  }
}

// Engines that need the same thing hold one reservation between them.
void Ledgers::book_once(MemoryLedger& ledger, uint64_t bytes, std::weak_ptr<Reservation>& common) {
  if (std::shared_ptr<Reservation> booked = common.lock(); booked && booked->bytes() >= bytes) {
    fixed_.push_back(std::move(booked));
  } else {
    book(ledger, bytes);
    common = fixed_.back();
  }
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
