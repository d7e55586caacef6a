#include "os/console.h"

#include <fcntl.h>
#include <langinfo.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>

#include "os/signals.h"

namespace gemlet {
namespace {

int descriptor_of(StandardStream stream) {
  if (stream == StandardStream::input) return STDIN_FILENO;
  return stream == StandardStream::output ? STDOUT_FILENO : STDERR_FILENO;
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // It takes the lowest free number.
  }
}

bool is_terminal(StandardStream stream) { return ::isatty(descriptor_of(stream)) != 0; }

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

int write_all(StandardStream stream, std::string_view bytes) {
  const int descriptor = descriptor_of(stream);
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

void use_utf8_locale() {
  std::setlocale(LC_CTYPE, "");
  for (const char* fallback : {"C.UTF-8", "en_US.UTF-8"}) {
    if (std::string_view(::nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, fallback);
  }
}

}  // namespace gemlet
