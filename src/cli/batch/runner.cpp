#include "cli/batch/runner.h"

#include <fmt/format.h>

#include <utility>

#include "base/numbers.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/field.h"
#include "server/local_api.h"

namespace gemlet::cli {
namespace {

constexpr int kFailuresShown = 5;
constexpr char kBatchLabel[] = "batch";

// Both vendors' errors have a message and a type.
RowResult result_of(server::HttpResponse& response) {
  RowResult result{response.status, std::move(response.body)};
  if (result.status == 200) return result;
  const server::JsonValue body = server::parse_json(result.body);
  const server::Field error = server::Field(body)["error"];
  result.error = error["message"].text();
  result.error_code = error["code"].or_else(error["type"]).text();
  return result;
}

}  // namespace

server::ServerSettings batch_settings(int parallel) {
  server::ServerSettings settings;
  settings.max_requests = parallel + parallel / 4 + 1;  // A few are made ready while the others run.
  settings.max_connections = 0;
  settings.max_stored_bytes = kMiB;
  settings.answer_time = std::chrono::years(1);
  return settings;
}

void BatchRunner::run(server::Model model, int parallel) {
  server::ServerSettings settings = batch_settings(parallel);
  // The log has a line for each request, which starts with its status. Only it has the cause of a 500.
  settings.log = [this](const std::string& line) {
    const std::lock_guard lock(mutex_);
    if (line.starts_with("warning") || (line.starts_with("500") && failed_ < kFailuresShown)) report(line);
  };
  const std::shared_ptr<MemoryLedger> memory = model.memory;
  const StopCheck stop = [this] { return should_stop(); };
  bar_.update(kBatchLabel, done_, total_);
  {
    server::LocalApi api(settings, std::move(model), stop);
    try {
      while (queue_.size() > 0 && !should_stop()) {
        server::HttpRequest request{.account = memory->open_account()};
        PendingRow row = queue_.pop(request, stop);
        std::unique_lock lock(mutex_);
        if (!row.fault.empty()) {
          record(row, {.error = fmt::format("{}: {}", row.place, row.fault), .error_code = "invalid_row"});
          continue;
        }
        ++in_flight_;
        lock.unlock();
        api.post(std::move(request),
                 [this, row = std::move(row)](server::HttpResponse response) { receive(row, std::move(response)); });
        lock.lock();
        row_ended_.wait(lock, [&] { return in_flight_ < settings.max_requests; });
      }
    } catch (const std::exception&) {
      is_broken_ = true;
      if (!stop_requested()) throw;
    }
  }
  if (error_) std::rethrow_exception(error_);
  results_.flush();
}

bool BatchRunner::should_stop() const { return is_broken_ || stop_requested(); }

void BatchRunner::receive(const PendingRow& row, server::HttpResponse response) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    const bool was_cancelled = response.status != 200 && should_stop();
    if (!was_cancelled) record(row, result_of(response));
  } catch (const std::exception&) {
    error_ = std::current_exception();
    is_broken_ = true;
  }
  --in_flight_;
  row_ended_.notify_one();
}

void BatchRunner::record(const PendingRow& row, const RowResult& result) {
  if (std::exchange(is_torn_, true)) return;
  results_.append(row, result);
  is_torn_ = false;
  if (!result.error.empty() && ++failed_ <= kFailuresShown) {
    report(result.status == 0 ? result.error : fmt::format("{}: {}", row.place, result.error));
  }
  bar_.update(kBatchLabel, ++done_, total_);
}

}  // namespace gemlet::cli
