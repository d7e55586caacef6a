#include "media/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "media/source.h"

#ifdef __APPLE__
extern char** environ;
#endif

namespace gemlet::media {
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

ChildProcess::ChildProcess(std::vector<std::string> command, int input) {
  // Complaints are read only at the end, so those that do not fit must be dropped.
  for (const int end : errors_.ends) ::fcntl(end, F_SETFL, O_NONBLOCK);
  id_ = spawn(command, {input < 0 ? output_.ends[1] : input, output_.ends[1], errors_.ends[1]});
  for (SocketPair* pair : {&output_, &errors_}) ::close(std::exchange(pair->ends[1], -1));
}

ChildProcess::~ChildProcess() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  reap(id_);
}

size_t ChildProcess::read(void* out, size_t size, const Source& source) {
  size_t done = 0;
  for (pollfd ready{output(), POLLIN}; done < size;) {
    source.check_stop();
    if (::poll(&ready, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t got = ::read(ready.fd, static_cast<char*>(out) + done, size - done);
    if (got == 0 || (got < 0 && errno != EINTR)) break;
    if (got > 0) done += got;
  }
  return done;
}

bool ChildProcess::wait(const Source& source) {
  for (std::array<char, 4096> skipped; read(skipped.data(), skipped.size(), source) > 0;) continue;
  return reap(std::exchange(id_, 0)) == 0;
}

std::string ChildProcess::complaints() {
  std::string text(64 * kKiB, '\0');
  return text.erase(std::max<ssize_t>(::read(errors_.ends[0], text.data(), text.size()), 0));
}

}  // namespace gemlet::media
