#include "cli/batch/queue.h"

#include <array>

#include "gemlet/limits.h"

namespace gemlet::cli {

void RowQueue::push(const PendingRow& row, std::string_view url, std::string_view body) {
  for (const std::string* text : {&row.request_id, &row.custom_id, &row.place, &row.fault, &row.cells})
    push_text(*text);
  push_text(url);
  push_text(body);
  ++size_;
}

PendingRow RowQueue::pop(server::HttpRequest& request, const StopCheck& should_stop) {
  --size_;
  PendingRow row;
  for (std::string* text : {&row.request_id, &row.custom_id, &row.place, &row.fault, &row.cells, &request.path}) {
    *text = pop_text(pop_size());
  }
  const uint64_t body_bytes = pop_size();
  request.memory = Reservation(request.account, "this row");
  try {
    request.memory.resize(body_bytes, should_stop);
    request.body = pop_text(body_bytes);
  } catch (const TooLargeError& error) {
    row.fault = error.what();
    next_ += body_bytes;
  }
  return row;
}

void RowQueue::push_text(std::string_view text) {
  spool_.append(bytes_of(std::array{uint64_t{text.size()}}));
  spool_.append(text);
}

uint64_t RowQueue::pop_size() {
  uint64_t size = 0;
  spool_.read(next_, std::span(&size, 1));
  next_ += sizeof size;
  return size;
}

std::string RowQueue::pop_text(uint64_t size) {
  std::string text(size, '\0');
  spool_.read(next_, std::span<char>(text));
  next_ += size;
  return text;
}

}  // namespace gemlet::cli
