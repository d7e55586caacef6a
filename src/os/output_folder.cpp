#include "os/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/fail.h"
#include "base/units.h"
#include "os/file.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// A rename cannot replace a mount point, and would leave the user's shell in a deleted folder.
bool must_stay(const fs::path& folder) {
  struct stat own {};
  struct stat parent {};
  std::error_code ignored;
  return fs::equivalent(folder, ".", ignored) ||
         (::stat(folder.c_str(), &own) == 0 && ::stat(folder.parent_path().c_str(), &parent) == 0 &&
          own.st_dev != parent.st_dev);
}

fs::path vacant(const fs::path& given) {
  std::error_code error;
  fs::path path = fs::weakly_canonical(fs::absolute(given, error), error);
  if (error || given.empty()) fail(ErrorKind::io, "cannot write to '{}': give a folder's name", given.string());
  if (!path.has_filename()) path = path.parent_path();
  if (!fs::exists(fs::symlink_status(path, error))) return path;
  if (!fs::is_directory(path, error) || !fs::is_empty(path, error)) {
    fail(ErrorKind::io, "{} exists and is not an empty folder; give a new name, or delete it first", given.string());
  }
  if (must_stay(path)) {
    fail(ErrorKind::io, "{} cannot be replaced in one step; give a new folder inside it, such as {}", given.string(),
         (given / "model").string());
  }
  return path;
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& destination)
    : destination_(vacant(destination)), working_(destination_.string() + ".gemlet-partial") {
  std::error_code error;
  fs::create_directories(working_, error);
  if (error) fail_to_write(error.value());
  lock_ = ::open(working_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
  if (lock_ < 0) fail_to_write(errno);
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(lock_);
    fail(ErrorKind::io, "another process is writing {}; wait for it, or give another name", destination.string());
  }
  for (fs::directory_iterator entry(working_, error), end; !error && entry != end; entry.increment(error)) {
    fs::remove_all(entry->path(), error);
    if (error) break;
  }
  if (error) {
    ::close(lock_);
    fail_to_write(error.value());
  }
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  if (!published_) fs::remove_all(working_, ignored);
  ::close(lock_);
}

void OutputFolder::require_room(uint64_t bytes) const {
  std::error_code unknown;
  const fs::space_info space = fs::space(working_, unknown);
  if (unknown || space.capacity == 0 || space.available >= bytes) return;
  fail(ErrorKind::io, "{} needs {}, but its drive has {} free; make room, or write to another drive",
       destination_.string(), format_bytes(bytes), format_bytes(space.available));
}

void OutputFolder::publish() {
  ::fsync(lock_);  // Not every file system can flush a folder.
  if (std::rename(working_.c_str(), destination_.c_str()) != 0) fail_to_write(errno);
  published_ = true;
}

void OutputFolder::fail_to_write(int error) const {
  fail(ErrorKind::io, "cannot write {}: {}; check that the folder above it can be written to", destination_.string(),
       describe_errno(error));
}

}  // namespace gemlet
