#include "media/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#ifdef __APPLE__
extern char** environ;
#endif

namespace gemlet::media {
namespace {

constexpr size_t kComplaintBytes = 4096;

void open_pipe(Descriptor& reader, Descriptor& writer) {
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) throw std::system_error(errno, std::generic_category());
  reader.reset(ends[0]);
  writer.reset(ends[1]);
}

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
  while (::waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

// Reads what `poll` found ready, and closes the pipe at its end.
size_t drain(const pollfd& polled, Descriptor& pipe, void* out, size_t size) {
  if (polled.revents == 0) return 0;
  const ssize_t got = ::read(pipe.get(), out, size);
  if (got == 0 || (got < 0 && errno != EINTR)) pipe.reset();
  return got > 0 ? got : 0;
}

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) ::close(number_);
  number_ = number;
}

ChildProcess::ChildProcess(std::vector<std::string> command, int input, std::function<void()> while_waiting)
    : while_waiting_(std::move(while_waiting)) {
  Descriptor output;
  Descriptor errors;
  open_pipe(output_, output);
  open_pipe(errors_, errors);
  id_ = spawn(command, {input, output.get(), errors.get()});
}

ChildProcess::~ChildProcess() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  reap(id_);
}

size_t ChildProcess::read(std::span<uint8_t> out) {
  size_t done = 0;
  while (done < out.size() && output_.get() >= 0) done += read_some(out.subspan(done));
  return done;
}

bool ChildProcess::wait() {
  std::array<uint8_t, kComplaintBytes> skipped;
  while (output_.get() >= 0 || errors_.get() >= 0) read_some(skipped);
  return reap(std::exchange(id_, 0)) == 0;
}

size_t ChildProcess::read_some(std::span<uint8_t> out) {
  while_waiting_();
  std::array<pollfd, 2> pipes{{{output_.get(), POLLIN}, {errors_.get(), POLLIN}}};
  if (::poll(pipes.data(), pipes.size(), /*timeout=*/100) <= 0) return 0;
  std::array<char, kComplaintBytes> text;
  const size_t size = drain(pipes[1], errors_, text.data(), text.size());
  if (complaints_.size() < kComplaintBytes) complaints_.append(text.data(), size);
  return drain(pipes[0], output_, out.data(), out.size());
}

}  // namespace gemlet::media
