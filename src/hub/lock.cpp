#include "hub/lock.h"

#include <thread>

#include "base/fail.h"

namespace gemlet::hub {
namespace {

FileLock open_lock_file(const std::filesystem::path& path) {
  try {
    return FileLock(path);
  } catch (const Error& error) {
    fail(error.kind(), "{}; set HF_HOME to a folder that you can write to", error.what());
  }
}

}  // namespace

// A file system with no locks is used without them: the hash still keeps a mixed-up file out of the cache.
Lock::Lock(const std::filesystem::path& path, const Observer& observer) : file_(open_lock_file(path)) {
  for (bool told = false; !file_.try_lock(); told = true) {
    if (!told) observer.note("Waiting for another program that is downloading the same file");
    observer.check_stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace gemlet::hub
