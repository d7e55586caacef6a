#pragma once

#include <list>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/memory_meter.h"
#include "gemlet/chat.h"
#include "server/json_text.h"

namespace gemlet::server {

struct StoredResponse {
  std::string id;
  std::vector<Message> messages;  // The conversation up to and including the answer, without `instructions`.
  JsonText response;

  uint64_t bytes() const;
};

// One item of a response's output.
struct StoredItem {
  std::string id;
  std::string response_id;
  JsonText item;
};

// The responses that `previous_response_id` may name, and the items that `item_reference` may. Past its size it forgets
// those that were used longest ago. Each response holds its whole conversation, and a client that refers to items needs
// those of every turn, so the items outlast the responses until they fill half of the store. Any thread may use it.
class ResponseStore {
 public:
  explicit ResponseStore(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  bool could_keep(const std::vector<Message>& messages) const;

  // Returns false if the response is too large to keep. That goes for one without messages, which the caller
  // found too many to copy. Its items may be kept all the same.
  bool put(StoredResponse response, std::vector<StoredItem> items);

  // These throw an ApiError if there is no such id. Each copy is counted in `memory` before it is made.
  std::vector<Message> get_messages(const std::string& id, MemoryMeter& memory);
  std::string get_response(const std::string& id, MemoryMeter& memory);  // As JSON,
  std::string get_item(const std::string& id, MemoryMeter& memory);      // and so is this.
  void erase(const std::string& id);                                     // A response, with its items.

 private:
  using Entries = std::list<StoredResponse>;
  using Items = std::list<StoredItem>;

  Entries::iterator find(const std::string& id);
  const StoredResponse& use_response(const std::string& id);
  const StoredItem& use_item(const std::string& id);
  template <class Find>
  auto copy(MemoryMeter& memory, const Find& find_value);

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
};

}  // namespace gemlet::server
