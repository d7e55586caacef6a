#include "server/dialects/response_store.h"

#include <algorithm>

#include "server/api_error.h"

namespace gemlet::server {
namespace {

uint64_t size_of(const StoredResponse& stored) {
  uint64_t bytes = sizeof(stored) + stored.response.text().size();
  for (const Message& message : stored.messages) {
    bytes += sizeof(message) + message.content.size() + message.reasoning.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) {
      bytes += sizeof(call) + call.id.size() + call.name.size() + call.arguments.size();
    }
    for (const Media& media : message.media) bytes += sizeof(media) + media.bytes.size();
  }
  return bytes;
}

}  // namespace

void ResponseStore::put(StoredResponse response) {
  const uint64_t bytes = size_of(response);
  if (bytes > max_bytes_) return;
  const std::lock_guard lock(mutex_);
  while (bytes_ + bytes > max_bytes_) forget(std::prev(entries_.end()));
  entries_.push_front(std::make_shared<StoredResponse>(std::move(response)));
  bytes_ += bytes;
}

std::shared_ptr<const StoredResponse> ResponseStore::get(const std::string& id) {
  const std::lock_guard lock(mutex_);
  entries_.splice(entries_.begin(), entries_, find(id));
  return entries_.front();
}

ResponseStore::Loan ResponseStore::lend(const std::string& id) {
  const Loan stored = get(id);
  const uint64_t bytes = size_of(*stored);
  lent_bytes_ += bytes;
  Loan loan(stored.get(), [this, stored, bytes](const StoredResponse* /*same*/) { lent_bytes_ -= bytes; });
  if (lent_bytes_ > max_bytes_) throw ApiError(429, "too many large conversations are going on; try again shortly");
  return loan;
}

void ResponseStore::erase(const std::string& id) {
  const std::lock_guard lock(mutex_);
  forget(find(id));
}

ResponseStore::Entries::iterator ResponseStore::find(const std::string& id) {
  const auto entry = std::ranges::find_if(entries_, [&](const auto& stored) { return stored->id == id; });
  if (entry != entries_.end()) return entry;
  throw ApiError(404,
                 "there is no response " + excerpt(id) +
                     "; only the latest are kept, in memory, so send the whole conversation again",
                 {}, "previous_response_not_found");
}

void ResponseStore::forget(Entries::iterator entry) {
  bytes_ -= size_of(**entry);
  entries_.erase(entry);
}

}  // namespace gemlet::server
