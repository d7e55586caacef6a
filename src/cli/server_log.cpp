#include "cli/server_log.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

#include "base/numbers.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

constexpr size_t kMostUnwrittenBytes = 256 * kKiB;
constexpr std::chrono::milliseconds kTimeForOneLine(100);
constexpr std::chrono::milliseconds kTimeForLastLines(500);

std::string stamped(std::string_view line) {
  return fmt::format("{:%FT%TZ} {}\n", fmt::gmtime(std::time(nullptr)), line);
}

}  // namespace

struct ServerLog::State {
  bool is_idle() const { return unwritten.empty() && !writing; }

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closing || !unwritten.empty(); });
      if (unwritten.empty()) return;
      std::string lines = std::exchange(unwritten, {});
      if (dropped > 0) {
        lines += stamped(
            fmt::format("warning: {} lines were dropped, as stderr was not being read", std::exchange(dropped, 0)));
      }
      writing = true;
      lock.unlock();
      print_dimmed(lines);
      lock.lock();
      writing = false;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::string unwritten;
  int64_t dropped = 0;
  bool writing = false;
  bool closing = false;
};

ServerLog::ServerLog() : state_(std::make_shared<State>()) {
  std::thread([state = state_] { state->run(); }).detach();
}

ServerLog::~ServerLog() {
  std::unique_lock lock(state_->mutex);
  state_->closing = true;
  state_->changed.notify_all();
  state_->changed.wait_for(lock, kTimeForLastLines, [this] { return state_->is_idle(); });
}

// While stderr keeps up, a request's line is written before its response is, and so survives a kill.
void ServerLog::write(const std::string& line) {
  std::unique_lock lock(state_->mutex);
  if (state_->unwritten.size() > kMostUnwrittenBytes) {
    ++state_->dropped;
    return;
  }
  const bool keeps_up = state_->is_idle();
  state_->unwritten += stamped(line);
  state_->changed.notify_all();
  if (keeps_up) state_->changed.wait_for(lock, kTimeForOneLine, [this] { return state_->is_idle(); });
}

}  // namespace gemlet::cli
