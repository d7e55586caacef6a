#include "os/signals.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/fail.h"

namespace gemlet {
namespace {

// A handler may run on any thread, and may use only these and the few system calls that are safe there.
std::atomic<int> received_signal = 0;
std::atomic<int> wake_descriptor = -1;
std::atomic<bool> exiting = false;
std::atomic<const char*> file_to_remove = nullptr;
std::atomic<const char*> bus_error_message = nullptr;

[[noreturn]] void exit_at_once(const char* message) {
  while (exiting.exchange(true)) ::pause();  // Several threads can fault together; the first one speaks.
  if (const char* path = file_to_remove) ::unlink(path);
  if (pollfd errors{.fd = STDERR_FILENO, .events = POLLOUT}; ::poll(&errors, 1, 0) > 0) {  // Nobody may be reading.
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message, std::strlen(message));
  }
  ::_exit(EXIT_FAILURE);
}

void on_stop_signal(int signal) {
  if (received_signal.exchange(signal) != 0) exit_at_once("\ngemlet: interrupted\n");
  if (wake_descriptor >= 0) [[maybe_unused]]
    const ssize_t written = ::write(wake_descriptor, "", 1);
}

void on_bus_error(int /*signal*/) { exit_at_once(bus_error_message); }

// Without SA_RESTART, so that a blocked read or write returns.
void install_handler(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  sigfillset(&action.sa_mask);
  ::sigaction(signal, &action, nullptr);
}

}  // namespace

void handle_signals() {
  install_handler(SIGINT, on_stop_signal);
  install_handler(SIGTERM, on_stop_signal);
  install_handler(SIGPIPE, SIG_IGN);
  install_handler(SIGXFSZ, SIG_IGN);
}

bool stop_requested() { return received_signal != 0; }

void wait_for_stop() {
  int ends[2];
  if (::pipe(ends) != 0) fail(ErrorKind::io, "cannot open a pipe: {}", std::strerror(errno));
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  wake_descriptor = ends[1];
  for (char byte = 0; !stop_requested();) [[maybe_unused]] const ssize_t got = ::read(ends[0], &byte, 1);
}

bool forget_interrupt() {
  int interrupt = SIGINT;
  return received_signal.compare_exchange_strong(interrupt, 0);
}

void exit_on_bus_error(std::string message) {
  static std::string kept;
  kept = std::move(message);
  bus_error_message = kept.c_str();
  install_handler(SIGBUS, on_bus_error);
}

RemoveOnExit::RemoveOnExit(std::filesystem::path path) : path_(std::move(path)) { file_to_remove = path_.c_str(); }

RemoveOnExit::~RemoveOnExit() {
  ::unlink(path_.c_str());
  file_to_remove = nullptr;
}

}  // namespace gemlet
