#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace gemlet::cli {

// Progress on stderr: a bar on a terminal, and a line now and then in a log. Quick work shows nothing.
class ProgressBar {
 public:
  enum class Unit { tokens, bytes, rows, seconds };

  explicit ProgressBar(Unit unit) : unit_(unit) {}

  // A new label, or a step backwards, starts a new piece of work.
  void update(const std::string& label, uint64_t done, uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(uint64_t done, uint64_t total, double seconds) const;

  Unit unit_;
  std::string label_;
  uint64_t first_done_ = 0;
  uint64_t last_done_ = 0;
  Clock::time_point start_;
  Clock::time_point next_draw_;
};

// "40 s" or "12 min".
std::string format_duration(double seconds);

}  // namespace gemlet::cli
