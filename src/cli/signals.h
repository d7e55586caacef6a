#pragma once

#include <filesystem>

namespace gemlet::cli {

// From now on Ctrl-C and SIGTERM ask the work to stop, and a second one ends the process at once. A closed pipe
// becomes an error of `write`.
void handle_signals();

bool stop_requested();

// Sleeps until a stop is requested.
void wait_for_stop();

// Throws a `cancelled` error if a stop was requested.
void check_stop();

// Forgets a Ctrl-C that has had its effect. Throws a `cancelled` error after SIGTERM, which is final.
void carry_on();

// Mapped weights raise SIGBUS if their file shrinks or their drive fails. That then ends the process with a message
// which names this model.
void watch_model(const std::filesystem::path& model);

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

}  // namespace gemlet::cli
