#pragma once

#include <memory>
#include <string>

namespace gemlet::cli {

// Writes lines to stderr, each after the time in UTC, from a thread of its own, so that a pipe which nobody reads, or a
// terminal that is paused, holds up nothing else. Past a limit, lines are dropped and counted.
class ServerLog {
 public:
  ServerLog();
  ServerLog(const ServerLog&) = delete;
  ServerLog& operator=(const ServerLog&) = delete;
  ~ServerLog();  // Waits a moment for the last lines.

  // Any thread may call this.
  void write(const std::string& line);

 private:
  struct State;
  std::shared_ptr<State> state_;  // The thread shares it, as it may be stuck until the process ends.
};

}  // namespace gemlet::cli
