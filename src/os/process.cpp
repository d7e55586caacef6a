#include "os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "os/file.h"

#ifdef __APPLE__
extern char** environ;
#endif

namespace gemlet {
namespace {

pid_t spawn(std::vector<std::string>& command, const std::array<int, 3>& streams) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index) arguments[index] = command[index].data();

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  for (int stream = 0; stream < 3; ++stream) ::posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);

  // In a group of its own it is spared Ctrl-C, which is ours to handle. SIGPIPE ends it if we are killed.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  constexpr int kFlags = POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF;
#ifdef __APPLE__
  ::posix_spawnattr_setflags(&attributes, kFlags | POSIX_SPAWN_CLOEXEC_DEFAULT);
#else
  ::posix_spawnattr_setflags(&attributes, kFlags);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, 3);
#endif

  pid_t id = 0;
  const int error = ::posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category());
  return id;
}

// posix_spawn cannot set a limit, so this follows it, while the program is still loading its libraries.
void limit_data([[maybe_unused]] pid_t id, [[maybe_unused]] uint64_t bytes) {
#ifdef __linux__
  const rlimit limit{bytes, bytes};
  ::prlimit(id, RLIMIT_DATA, &limit,
            nullptr);  // It fails only if the limit is lower already, or the program has ended.
#endif
}

FILE* open_nameless() {
#ifdef __linux__
  return ::fdopen(::memfd_create("media", MFD_CLOEXEC), "w+");
#else
  return std::tmpfile();
#endif
}

int reap(pid_t id) {
  int status = 0;
  while (::waitpid(id, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

ChildProcess::SocketPair::SocketPair() {
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) throw std::system_error(errno, std::generic_category());
}

ChildProcess::SocketPair::~SocketPair() { std::ranges::for_each(ends, ::close); }

ChildProcess::ChildProcess(std::vector<std::string> command, int input, uint64_t memory) {
  if (input >= 0) ::lseek(input, 0, SEEK_SET);  // On macOS the child shares the position.
  // Complaints are read only at the end, so those that do not fit must be dropped.
  for (const int end : errors_.ends) ::fcntl(end, F_SETFL, O_NONBLOCK);
  id_ = spawn(command, {input < 0 ? output_.ends[1] : input, output_.ends[1], errors_.ends[1]});
  if (memory > 0) limit_data(id_, memory);
  for (SocketPair* pair : {&output_, &errors_}) ::close(std::exchange(pair->ends[1], -1));
}

ChildProcess::~ChildProcess() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  reap(id_);
}

size_t ChildProcess::read(void* out, size_t size, const Check& check) {
  size_t done = 0;
  for (pollfd ready{output(), POLLIN}; done < size;) {
    check();
    if (::poll(&ready, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t got = ::read(ready.fd, static_cast<char*>(out) + done, size - done);
    if (got == 0 || (got < 0 && errno != EINTR)) break;
    if (got > 0) done += got;
  }
  return done;
}

void ChildProcess::send(std::string_view message, int descriptor) const {
  iovec data{const_cast<char*>(message.data()), message.size()};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof descriptor)]{};
  const msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
  auto* control = reinterpret_cast<cmsghdr*>(rights);
  *control = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
  ::sendmsg(output(), &header, MSG_NOSIGNAL);
}

ChildProcess::Ending ChildProcess::wait(const Check& check) {
  for (std::array<char, 4096> skipped; read(skipped.data(), skipped.size(), check) > 0;) continue;
  const int status = reap(std::exchange(id_, 0));
  return status == 0 ? Ending::success : WIFSIGNALED(status) ? Ending::signal : Ending::failure;
}

std::string ChildProcess::complaints() {
  std::string text(64 * kKiB, '\0');
  return text.erase(std::max<ssize_t>(::read(errors_.ends[0], text.data(), text.size()), 0));
}

NamelessFile::NamelessFile(std::string_view bytes) : file_(open_nameless(), std::fclose) {
  if (!file_ || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0)
    fail(ErrorKind::io, "cannot make a temporary file: {}", describe_errno(errno));
}

int NamelessFile::descriptor() const { return ::fileno(file_.get()); }

}  // namespace gemlet
