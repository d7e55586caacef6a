#pragma once

#include <filesystem>

#include "hub/settings.h"
#include "os/file_lock.h"

namespace gemlet::hub {

// Holds the kind of lock that huggingface_hub takes. Waits for another holder, until the observer says to stop.
class Lock {
 public:
  Lock(const std::filesystem::path& path, const Observer& observer);

 private:
  FileLock file_;
};

}  // namespace gemlet::hub
