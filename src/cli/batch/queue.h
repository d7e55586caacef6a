#pragma once

#include <filesystem>
#include <string>

#include "os/spool.h"
#include "server/http.h"

namespace gemlet::cli {

// A row that is waiting for its result.
struct PendingRow {
  std::string request_id;
  std::string custom_id;
  std::string place;  // "line 7"
  std::string fault;  // If it is not to be run.
  std::string cells;  // What its result repeats of a table, as CSV.
};

// The rows that are still to be run. They wait on disk, so a batch of any size takes the same memory, and its input
// may change or go meanwhile.
class RowQueue {
 public:
  explicit RowQueue(const std::filesystem::path& beside) : spool_(beside.string() + ".rows-") {}

  int64_t size() const { return size_; }

  void push(const PendingRow& row, std::string_view url, std::string_view body);

  // Takes the first row. Its body is counted in the account that `request` has, and may have to wait for memory. One
  // that can never have enough becomes a fault.
  PendingRow pop(server::HttpRequest& request, const StopCheck& should_stop);

 private:
  void push_text(std::string_view text);
  uint64_t pop_size();
  std::string pop_text(uint64_t size);

  Spool spool_;
  uint64_t next_ = 0;  // In the spool.
  int64_t size_ = 0;
};

}  // namespace gemlet::cli
