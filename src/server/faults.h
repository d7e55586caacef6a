// What clients may learn of a failure, and what the log may. Neither is told the other's business: a client never sees
// a path of this machine, and the log never sees what a request held.
#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "server/api_error.h"
#include "server/model_pool.h"

namespace gemlet::server {

struct Fault {
  ApiError for_client;
  std::string for_log;
};

class Faults {
 public:
  Faults();

  // Every exception passes through this on its way to a client. Any thread may call it.
  Fault explain(const std::exception_ptr& thrown);

  // Throws an ApiError if a model can answer no more, so that whatever supervises the server restarts it.
  void check_health(const ModelPool& models) const;

 private:
  Fault sift(ApiError error) const;
  std::string without_paths(std::string message) const;

  std::vector<std::string> roots_;  // "/home", "/usr" and so on, as they were at the start.
  std::atomic<bool> device_failed_ = false;
};

}  // namespace gemlet::server
