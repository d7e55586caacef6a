#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "gemlet/chat.h"
#include "server/json.h"

namespace gemlet::server {

struct StoredResponse {
  std::string id;
  std::vector<Message> messages;  // The conversation up to and including the answer, without `instructions`.
  Json response;
};

// The responses that `previous_response_id` may name. Past its size it forgets those that were used longest ago. Any
// thread may use it.
class ResponseStore {
 public:
  using Loan = std::shared_ptr<const StoredResponse>;

  explicit ResponseStore(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  void put(StoredResponse response);

  // Both throw an ApiError if there is no such response.
  std::shared_ptr<const StoredResponse> get(const std::string& id);
  void erase(const std::string& id);

  // As `get`, for a request that will copy the conversation, which its own size does not show. Throws a 429 while the
  // loans that are still held add up to more than the store's size.
  Loan lend(const std::string& id);

 private:
  using Entries = std::list<std::shared_ptr<const StoredResponse>>;

  Entries::iterator find(const std::string& id);
  void forget(Entries::iterator entry);

  uint64_t max_bytes_;
  std::mutex mutex_;
  Entries entries_;  // The latest first.
  uint64_t bytes_ = 0;
  std::atomic<uint64_t> lent_bytes_ = 0;
};

}  // namespace gemlet::server
