#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "gemlet/chat.h"
#include "server/json.h"

namespace gemlet::server {

struct StoredResponse {
  std::string id;
  std::vector<Message> messages;  // The conversation up to and including the answer, without `instructions`.
  Json response;

  uint64_t bytes() const;
};

// One item of a response's output.
struct StoredItem {
  std::string id;
  std::string response_id;
  Json item;
};

// The responses that `previous_response_id` may name, and the items that `item_reference` may. Past its size it forgets
// those that were used longest ago. Each response holds its whole conversation, and a client that refers to items needs
// those of every turn, so the items outlast the responses until they fill half of the store. Any thread may use it.
class ResponseStore {
 public:
  using Loan = std::shared_ptr<void>;

  explicit ResponseStore(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  uint64_t max_bytes() const { return max_bytes_; }
  bool could_keep(const std::vector<Message>& messages) const;

  // Returns false if the response is too large to keep. Its items may be kept all the same.
  bool put(StoredResponse response, std::vector<StoredItem> items);

  // All three throw an ApiError if there is no such id.
  std::shared_ptr<const StoredResponse> get(const std::string& id);
  std::string get_item(const std::string& id);  // As JSON.
  void erase(const std::string& id);            // A response, with its items.

  // For a request that has copied so much from the store, which its own size does not show. Throws a 429 while the
  // loans that are still held add up to more than the store's size.
  Loan lend(uint64_t bytes);

 private:
  using Entries = std::list<std::shared_ptr<const StoredResponse>>;
  using Items = std::list<StoredItem>;

  Entries::iterator find(const std::string& id);
  void make_room(uint64_t bytes);
  void forget(Entries::iterator entry);
  void forget(Items::iterator item);

  uint64_t max_bytes_;
  std::mutex mutex_;
  Entries entries_;  // The latest first, as are the items.
  Items items_;
  std::unordered_map<std::string, Items::iterator> item_places_;
  uint64_t entry_bytes_ = 0;
  uint64_t item_bytes_ = 0;
  std::atomic<uint64_t> lent_bytes_ = 0;
};

}  // namespace gemlet::server
