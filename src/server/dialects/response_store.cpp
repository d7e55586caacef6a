#include "server/dialects/response_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/prompt_bytes.h"
#include "server/api_error.h"

namespace gemlet::server {
namespace {

uint64_t size_of(const std::vector<Message>& messages) { return held_bytes(messages); }
uint64_t size_of(const std::string& text) { return text.size(); }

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
  const bool fits = !response.messages.empty() && bytes + own_items <= max_bytes_;

  const std::lock_guard lock(mutex_);
  make_room(own_items + (fits ? bytes : 0));
  for (StoredItem& item : items) {
    items_.push_front(std::move(item));
    item_places_[items_.front().id] = items_.begin();
  }
  item_bytes_ += own_items;
  if (!fits) return false;
  entries_.push_front(std::move(response));
  entry_bytes_ += bytes;
  return true;
}

const StoredResponse& ResponseStore::use_response(const std::string& id) {
  const auto entry = find(id);
  if (entry == entries_.end()) refuse_missing("response", id, "previous_response_not_found");
  entries_.splice(entries_.begin(), entries_, entry);
  return entries_.front();
}

const StoredItem& ResponseStore::use_item(const std::string& id) {
  const auto place = item_places_.find(id);
  if (place == item_places_.end()) refuse_missing("item", id);
  items_.splice(items_.begin(), items_, place->second);
  return items_.front();
}

// The store is not locked during the wait for memory, so the value is looked up again.
template <class Find>
auto ResponseStore::copy(MemoryMeter& memory, const Find& find_value) {
  std::unique_lock lock(mutex_);
  const uint64_t bytes = size_of(find_value());
  lock.unlock();
  memory.add(bytes);
  lock.lock();
  return find_value();
}

std::vector<Message> ResponseStore::get_messages(const std::string& id, MemoryMeter& memory) {
  return copy(
      memory, [&]() -> const auto& { return use_response(id).messages; });
}

std::string ResponseStore::get_response(const std::string& id, MemoryMeter& memory) {
  return copy(
      memory, [&]() -> const auto& { return use_response(id).response.text(); });
}

std::string ResponseStore::get_item(const std::string& id, MemoryMeter& memory) {
  return copy(
      memory, [&]() -> const auto& { return use_item(id).item.text(); });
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

ResponseStore::Entries::iterator ResponseStore::find(const std::string& id) {
  return std::ranges::find_if(entries_, [&](const auto& stored) { return stored.id == id; });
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
  entry_bytes_ -= entry->bytes();
  entries_.erase(entry);
}

void ResponseStore::forget(Items::iterator item) {
  item_bytes_ -= size_of(*item);
  item_places_.erase(item->id);
  items_.erase(item);
}

}  // namespace gemlet::server
