#include "server/dialects/response_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/api_error.h"

namespace gemlet::server {
namespace {

uint64_t size_of(const std::vector<Message>& messages) {
  uint64_t bytes = 0;
  for (const Message& message : messages) {
    bytes += sizeof(message) + message.content.size() + message.reasoning.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) {
      bytes += sizeof(call) + call.id.size() + call.name.size() + call.arguments.size();
    }
    for (const Media& media : message.media) bytes += sizeof(media) + media.bytes.size();
  }
  return bytes;
}

uint64_t size_of(const StoredItem& stored) {
  constexpr uint64_t kIdsAndNodes = 256;
  return sizeof(stored) + kIdsAndNodes + stored.item.text().size();
}

[[noreturn]] void refuse_missing(std::string_view noun, const std::string& id, std::string code = {}) {
  throw ApiError(404,
                 fmt::format("there is no {} {}; only the latest are kept, in memory, so send the whole conversation "
                             "again, as clients do with `store` set to false",
                             noun, excerpt(id)),
                 {}, std::move(code));
}

}  // namespace

uint64_t StoredResponse::bytes() const { return sizeof(*this) + size_of(messages) + response.text().size(); }

bool ResponseStore::could_keep(const std::vector<Message>& messages) const { return size_of(messages) < max_bytes_; }

bool ResponseStore::put(StoredResponse response, std::vector<StoredItem> items) {
  uint64_t own_items = 0;
  for (const StoredItem& item : items) own_items += size_of(item);
  if (own_items > max_bytes_) return false;
  const uint64_t bytes = response.bytes();
  const bool fits = bytes + own_items <= max_bytes_;

  const std::lock_guard lock(mutex_);
  make_room(own_items + (fits ? bytes : 0));
  for (StoredItem& item : items) {
    items_.push_front(std::move(item));
    item_places_[items_.front().id] = items_.begin();
  }
  item_bytes_ += own_items;
  if (!fits) return false;
  entries_.push_front(std::make_shared<StoredResponse>(std::move(response)));
  entry_bytes_ += bytes;
  return true;
}

std::shared_ptr<const StoredResponse> ResponseStore::get(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto entry = find(id);
  if (entry == entries_.end()) refuse_missing("response", id, "previous_response_not_found");
  entries_.splice(entries_.begin(), entries_, entry);
  return entries_.front();
}

std::string ResponseStore::get_item(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto place = item_places_.find(id);
  if (place == item_places_.end()) refuse_missing("item", id);
  items_.splice(items_.begin(), items_, place->second);
  return items_.front().item.text();
}

void ResponseStore::erase(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const uint64_t before = entry_bytes_ + item_bytes_;
  if (const auto entry = find(id); entry != entries_.end()) forget(entry);
  for (auto next = items_.begin(); next != items_.end();) {
    if (const auto item = next++; item->response_id == id) forget(item);
  }
  if (entry_bytes_ + item_bytes_ == before) refuse_missing("response", id, "previous_response_not_found");
}

ResponseStore::Loan ResponseStore::lend(uint64_t bytes) {
  const bool is_too_much = (lent_bytes_ += bytes) > max_bytes_;
  Loan loan(this, [bytes](ResponseStore* store) { store->lent_bytes_ -= bytes; });
  if (is_too_much) throw ApiError(429, "too many large conversations are going on; try again shortly");
  return loan;
}

ResponseStore::Entries::iterator ResponseStore::find(const std::string& id) {
  return std::ranges::find_if(entries_, [&](const auto& stored) { return stored->id == id; });
}

void ResponseStore::make_room(uint64_t bytes) {
  while (entry_bytes_ + item_bytes_ + bytes > max_bytes_) {
    if (entries_.empty() || item_bytes_ > max_bytes_ / 2) {
      forget(std::prev(items_.end()));
    } else {
      forget(std::prev(entries_.end()));
    }
  }
}

void ResponseStore::forget(Entries::iterator entry) {
  entry_bytes_ -= (*entry)->bytes();
  entries_.erase(entry);
}

void ResponseStore::forget(Items::iterator item) {
  item_bytes_ -= size_of(*item);
  item_places_.erase(item->id);
  items_.erase(item);
}

}  // namespace gemlet::server
