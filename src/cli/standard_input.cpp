#include "cli/standard_input.h"

#include <array>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/console.h"
#include "os/process_input.h"

namespace gemlet::cli {
namespace {

constexpr uint64_t kInputLimit = 16 * kMiB;  // 64 bytes for each token of the longest context.
constexpr int kStopCheckMilliseconds = 200;
constexpr double kQuietSeconds = 1;

bool stdin_ready(int milliseconds) {
  const bool ready = wait_for_stdin(milliseconds);
  check_stop();
  return ready;
}

}  // namespace

std::string StandardInput::read_all(std::string_view while_waiting) {
  bool has_spoken = is_terminal(StandardStream::input);
  if (has_spoken) report("Type the text, then Ctrl-D on a line of its own.");
  for (const Stopwatch waiting; !ended_;) {
    if (stdin_ready(kStopCheckMilliseconds)) read_more();
    if (!ended_ && waiting.seconds() > kQuietSeconds && !std::exchange(has_spoken, true)) report(while_waiting);
  }
  if (fault_) std::rethrow_exception(fault_);
  return std::exchange(text_, {});
}

std::optional<std::string> StandardInput::read_line() {
  while (needs_more_for_a_line()) {
    if (stdin_ready(kStopCheckMilliseconds)) read_more();
  }
  // A file with no line feed at all may end its lines with carriage returns, as spreadsheets on a Mac can write it.
  if (std::exchange(at_first_line_, false)) text_ = with_line_feeds(text_);
  const size_t end = text_.find('\n');
  if (end == std::string::npos && fault_) std::rethrow_exception(fault_);
  if (text_.empty()) return std::nullopt;
  std::string line = text_.substr(0, end);
  text_.erase(0, line.size() + 1);
  while (line.ends_with('\r')) line.pop_back();
  return line;
}

bool StandardInput::has_line() {
  while (needs_more_for_a_line() && stdin_ready(/*milliseconds=*/0)) read_more();
  return text_.find('\n') != std::string::npos || (ended_ && !fault_);
}

void StandardInput::read_more() {
  std::array<char, 64 * kKiB> piece;
  const std::optional<size_t> size = read_from_stdin(piece);
  if (!size) return;
  ended_ = *size == 0;
  undecoded_.append(piece.data(), *size);

  // A byte order mark may come in parts, but a short line must not wait for more.
  at_start_ = at_start_ && !ended_ && undecoded_.size() < TextDecoder::kLongestMark && !undecoded_.ends_with('\n');
  if (at_start_) return;
  const std::string bytes = std::exchange(undecoded_, {});
  try {
    decoder_.decode(bytes, ended_, text_);
  } catch (const Error& error) {
    ended_ = true;
    fault_ = std::current_exception();
    if (decoder_.encoding() == "UTF-8" && bytes.find('\0') != std::string::npos) {
      const std::string advice = "or give a PDF, a picture, a sound or a film to --image, --audio or --video";
      fault_ = std::make_exception_ptr(Error(ErrorKind::usage, fmt::format("{}, {}", error.what(), advice)));
    }
  }
  if (text_.size() > kInputLimit) {
    fail(ErrorKind::io, "stdin holds more than {}, which no context can hold; give a part of it",
         format_bytes(kInputLimit));
  }
}

}  // namespace gemlet::cli
