#include "os/process_input.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "base/fail.h"
#include "os/file.h"

namespace gemlet {

bool wait_for_stdin(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, milliseconds) > 0;
}

std::optional<size_t> read_from_stdin(std::span<char> out) {
  const ssize_t size = ::read(STDIN_FILENO, out.data(), out.size());
  if (size >= 0) return size;
  if (errno == EINTR || errno == EAGAIN) return std::nullopt;
  if (errno == EBADF) return 0;  // nohup leaves stdin open for writing alone.
  fail(ErrorKind::io, "cannot read stdin: {}", describe_errno(errno));
}

}  // namespace gemlet
