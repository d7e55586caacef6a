#pragma once

#include <filesystem>

#include "hub/settings.h"

namespace gemlet::hub {

// Holds the kind of lock that huggingface_hub takes. Waits for another holder, until the observer says to stop.
class Lock {
 public:
  Lock(const std::filesystem::path& path, const Observer& observer);
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

 private:
  explicit Lock(const std::filesystem::path& path);

  int descriptor_;
};

}  // namespace gemlet::hub
