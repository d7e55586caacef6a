#include "os/cgroup.h"

#include <fmt/format.h>

#include <charconv>
#include <fstream>
#include <sstream>
#include <string>

namespace gemlet {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& commas, std::string_view item) {
  return fmt::format(",{},", commas).find(fmt::format(",{},", item)) != std::string::npos;
}

// From lines like "4:memory:/docker/1f3" (v1) and "0::/user.slice" (v2).
std::optional<fs::path> own_group(std::string_view controller, bool unified, const fs::path& root) {
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    if (unified ? controllers.empty() : lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

}  // namespace

std::vector<fs::path> cgroup_folders(std::string_view controller, const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "36 25 0:31 GROUP MOUNT_POINT options... - TYPE source CONTROLLERS"
    std::istringstream fields(line);
    std::string word;
    std::string mounted_group;
    std::string mount_point;
    std::string type;
    std::string controllers;
    fields >> word >> word >> word >> mounted_group >> mount_point;
    while (fields >> word && word != "-") {
    }
    fields >> type >> word >> controllers;
    if (type != "cgroup2" && (type != "cgroup" || !lists(controllers, controller))) continue;

    const std::optional<fs::path> group = own_group(controller, type == "cgroup2", root);
    if (!group) continue;
    fs::path folder = root / fs::path(mount_point).relative_path();
    folders.push_back(folder);
    for (const fs::path& part : group->lexically_relative(mounted_group)) {
      if (part == "." || part == "..") break;  // In a container the mount is often the group itself.
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

std::optional<uint64_t> read_counter(const fs::path& file, std::string_view key) {
  std::ifstream words(file);
  std::string word;
  while (!key.empty() && words >> word && word != key) {
  }
  uint64_t value = 0;
  if (words >> word && std::from_chars(word.data(), word.data() + word.size(), value).ec == std::errc()) return value;
  return std::nullopt;
}

}  // namespace gemlet
