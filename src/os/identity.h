// Who this process is.
#pragma once

#include <cstdint>
#include <filesystem>

namespace gemlet {

// No other process that is running on this machine has it.
int64_t process_id();

// The folder that HOME names, or else that of the process's account, or else the current one.
std::filesystem::path home_folder();

// Where programs keep what they can make again.
std::filesystem::path user_cache_folder();

}  // namespace gemlet
