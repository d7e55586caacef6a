#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "server/catalog.h"

namespace gemlet::server {

// Loads the models of a catalog as requests need them, and unloads those that are idle or in the way.
//
// Models are loaded together only if each could still fill its context. Otherwise those that were used longest ago give
// way: they finish the requests that they have, and take no new ones meanwhile. The request that has waited longest
// chooses the next model, and all that wait for that one then start together, so none starves and few loads are needed.
// Any thread may use it.
class ModelPool {
 public:
  using Time = std::chrono::system_clock::time_point;

  // One request's need of a model.
  struct Claim {
    size_t source = 0;
    MemoryAccount account;
    bool is_alone = false;         // It needs the memory that other models would take.
    const Model* model = nullptr;  // Set from `acquire` to `release`.
  };

  ModelPool(Catalog catalog, const ServerSettings& settings);
  ModelPool(const ModelPool&) = delete;
  ModelPool& operator=(const ModelPool&) = delete;
  ~ModelPool();

  const Catalog& catalog() const { return catalog_; }

  // Waits for the model, or loads it. Throws what loading does, a `cancelled` error, or an ApiError.
  void acquire(Claim& claim, const StopCheck& should_stop);

  // From now the model stays for `keep_alive`, or for its usual time. That holds for a claim that was never acquired
  // too.
  void release(Claim& claim, std::optional<Duration> keep_alive);

  bool has_company(size_t source) const;  // Whether another model is loaded.

  // Tells those that wait that the requests before them are not stuck.
  void note_progress() { last_progress_ = Clock::now(); }

  // Unset if the model is not loaded, and Time::max() if it is to stay.
  std::optional<Time> expiry(size_t source) const;

  void check_files() const;  // Of each model that is loaded.

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Slot {
    std::unique_ptr<Model> model;
    int users = 0;
    int lone_users = 0;
    bool must_leave = false;     // For the first claim in the queue.
    bool was_dismissed = false;  // By a `keep_alive` of 0, and no request has come for it since.
    Clock::time_point last_use;
    Time expiry = Time::max();
  };

  void grant(Claim& claim);
  void leave_queue(Claim& claim);
  bool make_way(Lock& lock, Claim& claim);
  void choose_who_leaves(const Claim& claim);
  bool load(Lock& lock, Claim& claim);
  void unload(Lock& lock, size_t source);
  void without_lock(Lock& lock, const std::function<void()>& change);
  void refuse_if_deadlocked(const Claim& claim);
  void unload_as_they_expire();
  void log(size_t source, std::string_view event) const;

  const Catalog catalog_;
  const ServerSettings& settings_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot> slots_;  // One for each source.
  std::list<Claim*> queue_;
  int changes_ = 0;          // Loads and unloads under way.
  bool lacks_room_ = false;  // Requests hold the memory that the next model needs.
  bool is_closing_ = false;
  std::atomic<Clock::time_point> last_progress_ = Clock::now();
  std::thread timer_;
};

}  // namespace gemlet::server
