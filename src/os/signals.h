// The signals that end a program. Their handlers belong to the whole process, so the library never installs them.
#pragma once

#include <filesystem>
#include <string>

namespace gemlet {

// From now on Ctrl-C and SIGTERM ask the work to stop, and a second one ends the process at once. A closed pipe
// becomes an error of `write`.
void handle_signals();

bool stop_requested();

// Sleeps until a stop is requested.
void wait_for_stop();

// Withdraws a request to stop that came from Ctrl-C, and returns whether there was one. SIGTERM's is final.
bool forget_interrupt();

// From now on, touching a mapped file that has shrunk or cannot be read prints `message` and ends the process.
void exit_on_bus_error(std::string message);

// Removes a file on going out of scope, or if a signal ends the process first. There may be one at a time.
class RemoveOnExit {
 public:
  explicit RemoveOnExit(std::filesystem::path path);
  RemoveOnExit(const RemoveOnExit&) = delete;
  RemoveOnExit& operator=(const RemoveOnExit&) = delete;
  ~RemoveOnExit();

 private:
  std::filesystem::path path_;
};

}  // namespace gemlet
