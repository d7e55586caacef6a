#include "os/file_changes.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/inotify.h>
#endif

namespace gemlet {
namespace {

int64_t in_nanoseconds(const timespec& time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; }

FileStamp stamp_from(const struct stat& status) {
  FileStamp stamp{static_cast<uint64_t>(status.st_dev), status.st_ino, static_cast<uint64_t>(status.st_size)};
#ifdef __APPLE__
  stamp.modified = in_nanoseconds(status.st_mtimespec);
  stamp.changed = in_nanoseconds(status.st_ctimespec);
#else
  stamp.modified = in_nanoseconds(status.st_mtim);
  stamp.changed = in_nanoseconds(status.st_ctim);
#endif
  return stamp;
}

int open_inotify() {
#ifdef __linux__
  return ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
#else
  return -1;
#endif
}

}  // namespace

FileStamp stamp_of(const File& file) {
  struct stat status {};
  return ::fstat(file.descriptor(), &status) == 0 ? stamp_from(status) : FileStamp{};
}

std::optional<FileStamp> stamp_at(const std::filesystem::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return stamp_from(status);
}

WriteWatch::WriteWatch() : inotify_(open_inotify()) {}

WriteWatch::~WriteWatch() {
  if (inotify_ >= 0) ::close(inotify_);
}

void WriteWatch::add([[maybe_unused]] const File& file) const {
#ifdef __linux__
  if (inotify_ < 0) return;
  ::inotify_add_watch(inotify_, fmt::format("/proc/self/fd/{}", file.descriptor()).c_str(), IN_MODIFY | IN_CLOSE_WRITE);
#endif
}

// The events are left unread: one is enough, and a forked process shares them.
bool WriteWatch::saw_a_write() const {
  pollfd events{.fd = inotify_, .events = POLLIN};
  return inotify_ >= 0 && ::poll(&events, 1, 0) > 0;
}

}  // namespace gemlet
