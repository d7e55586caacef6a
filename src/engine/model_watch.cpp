#include "engine/model_watch.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/inotify.h>
#endif

#include <algorithm>

#include "base/fail.h"

namespace gemlet {
namespace {

constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;

int64_t in_nanoseconds(const timespec& time) { return time.tv_sec * kNanosecondsPerSecond + time.tv_nsec; }

}  // namespace

ModelWatch::~ModelWatch() {
  if (inotify_ >= 0) ::close(inotify_);
}

// All zeros for a file that can no longer be reached, as when another machine has deleted it from a network drive.
ModelWatch::Stamp ModelWatch::stamp_of(const File& file) {
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) return {};
  Stamp stamp{static_cast<uint64_t>(status.st_dev), status.st_ino, static_cast<uint64_t>(status.st_size)};
#ifdef __APPLE__
  stamp.modified = in_nanoseconds(status.st_mtimespec);
  stamp.changed = in_nanoseconds(status.st_ctimespec);
#else
  stamp.modified = in_nanoseconds(status.st_mtim);
  stamp.changed = in_nanoseconds(status.st_ctim);
#endif
  return stamp;
}

void ModelWatch::add(Part part, const Tensors& tensors) {
  for (const auto& entry : tensors) {
    for (const StoredTensor::Plane& plane : entry.second.planes()) {
      if (plane.extent.file) add(part, plane.extent.file);
    }
  }
}

void ModelWatch::add(Part part, const std::shared_ptr<const File>& file) {
  for (const File::Source& source : file->sources()) add(part, source.file);
  if (file->is_computed()) return;
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(files_, file, &Watched::file) > 0) return;
  follow(*file);
  files_.push_back({part, file, stamp_of(*file)});
}

void ModelWatch::follow_writes() {
#ifdef __linux__
  const std::lock_guard lock(mutex_);
  inotify_ = ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
  for (const Watched& watched : files_) follow(*watched.file);
#endif
}

// A write through a mapping is reported only when its file is closed.
void ModelWatch::follow([[maybe_unused]] const File& file) const {
#ifdef __linux__
  if (inotify_ < 0) return;
  ::inotify_add_watch(inotify_, fmt::format("/proc/self/fd/{}", file.descriptor()).c_str(), IN_MODIFY | IN_CLOSE_WRITE);
#endif
}

// The events are left unread: one is enough, and a forked process shares them.
bool ModelWatch::saw_a_write() const {
  pollfd events{.fd = inotify_, .events = POLLIN};
  return inotify_ >= 0 && ::poll(&events, 1, 0) > 0;
}

void ModelWatch::check() const {
  const std::lock_guard lock(mutex_);
  for (auto watched = files_.begin(); watched != files_.end() && !changed_path_; ++watched) {
    const Stamp now = stamp_of(*watched->file);
    if (now.size != watched->file->size() || now.modified != watched->stamp.modified ||
        (now.changed != watched->stamp.changed && saw_a_write())) {
      changed_path_ = watched->file->path().string();
    }
  }
  if (!changed_path_) return;
  fail(ErrorKind::model,
       "{} was cut short or changed while in use; load the model again, and if it is damaged, download it again",
       *changed_path_);
}

void ModelWatch::check_paths() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [part, file, stamp] : files_) {
    struct stat status {};
    if (part == Part::text && ::stat(file->path().c_str(), &status) == 0 && status.st_ino != stamp.inode) {
      fail(ErrorKind::model, "{} was replaced after it was opened; load the model again to use its towers",
           file->path().string());
    }
  }
}

// A device's number may change with each mount, so it counts only where times are too coarse to tell files apart, as in
// read-only images.
std::string ModelWatch::identity(Part part) const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const Watched& watched : files_) {
    if (watched.part != part) continue;
    const Stamp& stamp = watched.stamp;
    const bool is_coarse = stamp.changed % kNanosecondsPerSecond == 0;
    text += fmt::format("/{} {} {} {} {}", is_coarse ? stamp.device : 0, stamp.inode, stamp.size, stamp.modified,
                        stamp.changed);
  }
  return text;
}

}  // namespace gemlet
