// What this process may use of the machine, and what it has used.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace gemlet {

struct FreeMemory {
  uint64_t bytes = 0;
  bool limited_by_cgroup = false;
};

// How much more the process could take without swapping or being killed: what is free, and cached file data
// that the system would drop. `root` stands for "/", under which /proc and /sys are read.
FreeMemory free_memory(const std::filesystem::path& root = "/");

// The physical cores that the process may run on, less any that are very slow; or its cgroup's quota if that is less.
int usable_cores(const std::filesystem::path& root = "/");

uint64_t peak_resident_bytes();

// For people: the system's name, release and architecture; and the processor's name, or nothing if it gives none.
std::string system_name();
std::string processor_name();

}  // namespace gemlet
