#include "cli/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/fail.h"
#include "cli/signals.h"
#include "os/file.h"
#include "text/utf8.h"

namespace gemlet::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool status_shown = false;

// Returns 0 or an errno value.
int write_all(int descriptor, std::string_view bytes) {
  pollfd output{.fd = descriptor, .events = POLLOUT};
  while (!bytes.empty()) {
    if (stop_requested() && ::poll(&output, 1, 100) <= 0) return EINTR;  // No second signal would end the wait.
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Another program left the descriptor non-blocking.
      ::poll(&output, 1, 100);
    } else if (errno != EINTR) {
      return errno;
    }
    if (!bytes.empty() && stop_requested()) return EINTR;
  }
  return 0;
}

// Drops carriage returns, and shows U+FFFD for every other control character but tab and newline, C1 included.
std::string printable(std::string_view text) {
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
  const std::string shown = ::isatty(STDERR_FILENO) != 0 ? printable(text) : std::string(text);
  write_all(STDERR_FILENO, dimmed && may_dim() ? fmt::format("\x1b[2m{}\x1b[0m", shown) : shown);
}

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // It takes the lowest free number.
  }
}

void print(std::string_view text) {
  static const bool to_terminal = ::isatty(STDOUT_FILENO) != 0;
  clear_status();
  const int error = to_terminal ? write_all(STDOUT_FILENO, printable(text)) : write_all(STDOUT_FILENO, text);
  if (error == EPIPE) throw OutputClosed();
  if (error == EINTR) check_stop();
  if (error != 0) fail(ErrorKind::io, "cannot write to stdout: {}", describe_errno(error));
}

void print_dimmed(std::string_view text) { print_to_stderr(text, /*dimmed=*/true); }

void report(std::string_view line) { print_dimmed(fmt::format("{}\n", line)); }

void report_error(std::string_view message) { print_to_stderr(fmt::format("gemlet: {}\n", message), /*dimmed=*/false); }

void show_status(std::string_view line) {
  // A line that wrapped could not be erased.
  write_all(STDERR_FILENO, fmt::format("{}{}", kEraseLine, printable(line.substr(0, terminal_columns() - 1))));
  status_shown = true;
}

void clear_status() {
  if (std::exchange(status_shown, false)) write_all(STDERR_FILENO, kEraseLine);
}

bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace gemlet::cli
