#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace gemlet {

// The folders of this process's control group and of every visible ancestor, since a limit on any of them holds. They
// are those of `controller` under cgroup v1, and of the unified hierarchy under v2. `root` stands for "/".
std::vector<std::filesystem::path> cgroup_folders(std::string_view controller, const std::filesystem::path& root);

// The number that follows the word `key` in a file such as memory.stat, or with no key the number that the file starts
// with. None if the file is absent or says something else, such as "max" or "-1".
std::optional<uint64_t> read_counter(const std::filesystem::path& file, std::string_view key = "");

}  // namespace gemlet
