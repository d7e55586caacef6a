#include "cli/terminal.h"

#include <cerrno>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/signals.h"
#include "os/console.h"

namespace gemlet::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool status_shown = false;

// Drops carriage returns, and shows U+FFFD for every other control character but tab and newline, C1 included.
std::string without_controls(std::string_view text) {
  const std::string valid = repair_utf8(text);
  std::string result;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    const bool c1 = byte == 0xC2 && static_cast<unsigned char>(valid[i + 1]) < 0xA0;
    if (c1) ++i;
    if (byte == '\r') continue;
    if (c1 || byte == 0x7F || (byte < ' ' && byte != '\n' && byte != '\t')) {
      result += "\uFFFD";
    } else {
      result += valid[i];
    }
  }
  return result;
}

bool may_dim() {
  const char* no_color = std::getenv("NO_COLOR");
  return stderr_is_terminal() && (no_color == nullptr || *no_color == '\0');
}

// A failure here has nowhere to be reported.
void print_to_stderr(std::string_view text, bool dimmed) {
  clear_status();
  const std::string shown = is_terminal(StandardStream::errors) ? without_controls(text) : std::string(text);
  write_all(StandardStream::errors, dimmed && may_dim() ? fmt::format("\x1b[2m{}\x1b[0m", shown) : shown);
}

}  // namespace

void print(std::string_view text) {
  static const bool to_terminal = is_terminal(StandardStream::output);
  clear_status();
  const int error =
      to_terminal ? write_all(StandardStream::output, without_controls(text)) : write_all(StandardStream::output, text);
  if (error == EPIPE) throw OutputClosed();
  if (error == EINTR) check_stop();
  if (error != 0) fail(ErrorKind::io, "cannot write to stdout: {}", describe_errno(error));
}

void print_dimmed(std::string_view text) { print_to_stderr(text, /*dimmed=*/true); }

void report(std::string_view line) { print_dimmed(fmt::format("{}\n", line)); }

void report_error(std::string_view message) { print_to_stderr(fmt::format("gemlet: {}\n", message), /*dimmed=*/false); }

void show_status(std::string_view line) {
  // A line that wrapped could not be erased.
  write_all(StandardStream::errors,
            fmt::format("{}{}", kEraseLine, without_controls(line.substr(0, terminal_columns() - 1))));
  status_shown = true;
}

void clear_status() {
  if (std::exchange(status_shown, false)) write_all(StandardStream::errors, kEraseLine);
}

bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return is_terminal(StandardStream::errors) && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace gemlet::cli
