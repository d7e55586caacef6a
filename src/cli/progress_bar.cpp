#include "cli/progress_bar.h"

#include <fmt/format.h>

#include "base/units.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBarWidth = 16;
constexpr auto kFirstDraw = 500ms;
constexpr auto kBetweenDraws = 100ms;
constexpr auto kBetweenLogLines = 5s;

}  // namespace

std::string format_duration(double seconds) {
  return seconds < 100 ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

void ProgressBar::update(const std::string& label, uint64_t done, uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (label != label_ || done < last_done_) {
    label_ = label;
    first_done_ = done;
    start_ = now;
    next_draw_ = now + (stderr_is_terminal() ? kFirstDraw : kBetweenLogLines);
  }
  last_done_ = done;
  if (done >= total) return clear_status();
  if (now < next_draw_ || done == first_done_) return;

  const std::string figures = describe(done, total, std::chrono::duration<double>(now - start_).count());
  if (stderr_is_terminal()) {
    show_status(fmt::format("[{:<{}}] {}  {}", std::string(kBarWidth * done / total, '='), kBarWidth, figures, label));
    next_draw_ = now + kBetweenDraws;
  } else {
    report(fmt::format("{}: {}", label, figures));
    next_draw_ = now + kBetweenLogLines;
  }
}

std::string ProgressBar::describe(uint64_t done, uint64_t total, double seconds) const {
  const double rate = static_cast<double>(done - first_done_) / seconds;
  const std::string left = format_duration(static_cast<double>(total - done) / rate);
  if (unit_ == Unit::rows) return fmt::format("{} of {} rows, {} left", done, total, left);
  const std::string amount =
      unit_ == Unit::bytes     ? fmt::format("{}, {}/s", format_bytes(total), format_bytes(static_cast<uint64_t>(rate)))
      : unit_ == Unit::seconds ? format_duration(static_cast<double>(total)) + " of sound"
                               : fmt::format("{} tokens", total);
  return fmt::format("{}% of {}, {} left", 100 * done / total, amount, left);
}

}  // namespace gemlet::cli
