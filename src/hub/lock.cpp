#include "hub/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/fail.h"
#include "os/file.h"

namespace gemlet::hub {

Lock::Lock(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_ < 0) {
    fail(ErrorKind::io, "cannot lock {}: {}; set HF_HOME to a folder that you can write to", path.string(),
         describe_errno(errno));
  }
}

// Delegating makes the destructor run if the wait is cancelled. A file system with no locks is used without them: the
// hash still keeps a mixed-up file out of the cache.
Lock::Lock(const std::filesystem::path& path, const Observer& observer) : Lock(path) {
  for (bool told = false; ::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; told = true) {
    if (!told) observer.note("Waiting for another program that is downloading the same file");
    observer.check_stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

Lock::~Lock() { ::close(descriptor_); }

}  // namespace gemlet::hub
