#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "cli/batch/result_file.h"
#include "cli/progress_bar.h"
#include "server/settings.h"

namespace gemlet::cli {

// What the API's routes need when they answer the rows of a batch, `parallel` at a time.
server::ServerSettings batch_settings(int parallel);

// Keeps the model supplied with rows, and writes each result as it comes.
class BatchRunner {
 public:
  // `done` of the batch's rows have their answers already.
  BatchRunner(RowQueue& queue, ResultFile& results, int64_t done)
      : queue_(queue), results_(results), total_(done + queue.size()), done_(done) {}

  // Returns when every row has its result, or after Ctrl-C. Throws if a result cannot be written.
  void run(server::Model model, int parallel);

  int64_t total() const { return total_; }
  int64_t done() const { return done_; }  // With the failures.
  int64_t failed() const { return failed_; }

 private:
  bool should_stop() const;
  void receive(const PendingRow& row, server::HttpResponse response) noexcept;
  void record(const PendingRow& row, const RowResult& result);  // With the mutex held.

  RowQueue& queue_;
  ResultFile& results_;
  int64_t total_;
  std::atomic<bool> is_broken_ = false;

  std::mutex mutex_;  // For the rest, the results and stderr.
  std::condition_variable row_ended_;
  int in_flight_ = 0;
  int64_t done_;
  int64_t failed_ = 0;
  bool is_torn_ = false;  // A result was written in part, so nothing may follow it.
  std::exception_ptr error_;
  ProgressBar bar_{ProgressBar::Unit::rows};
};

}  // namespace gemlet::cli
