// Who this process is.
#pragma once

#include <cstdint>
#include <filesystem>

namespace gemlet {

// No other process that is running on this machine has it.
int64_t process_id();

// The home folder of the process's account, whatever the environment says. Empty if the system knows of none.
std::filesystem::path account_home();

}  // namespace gemlet
