#pragma once

#include "engine/memory/memory_plan.h"
#include "gemlet/memory.h"

namespace gemlet {

// What `options` allow of the memory in which the back end keeps a model. Or else, what is free of it, less what the
// process's other engines have booked; `identity` names the model's files, which those may have mapped already.
Budget find_budget(const BackendTraits& traits, const Options& options, const std::string& identity = "");

// The ledgers of one engine, in which its fixed needs are booked for as long as this lives. An engine that was given a
// budget has its own ledger for that memory. All others share one, and so do all under a ProcessBudget.
class Ledgers {
 public:
  Ledgers(const MemoryPlan& plan, const BackendTraits& traits, const Options& options, const std::string& identity);

  // These two are one if the back end works in the host's memory.
  MemoryLedger& host() const { return *host_; }
  MemoryLedger& device() const { return *device_; }

  // What the model could have for a request that ran alone, beside what that holds itself.
  uint64_t limit_for(const MemoryAccount& account) const;

  bool has_company() const;  // Whether another engine shares the device's ledger.

  // Returns once other engines have given back what was booked for this one.
  void await_fixed(const StopCheck& should_stop) const;

 private:
  void book(MemoryLedger& ledger, uint64_t bytes);
  void book_once(MemoryLedger& ledger, uint64_t bytes, std::weak_ptr<Reservation>& common);

  std::shared_ptr<MemoryLedger> host_;
  std::shared_ptr<MemoryLedger> device_;
  std::vector<std::shared_ptr<Reservation>> fixed_;
  std::shared_ptr<int> company_;   // Each engine on the device's ledger has a reference.
  std::shared_ptr<void> tenancy_;  // Its place in a ProcessBudget.
};

}  // namespace gemlet
