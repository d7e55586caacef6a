#include "os/installation.h"

#include <dlfcn.h>
#include <sys/stat.h>

#ifdef __linux__
#include <link.h>
#endif

namespace gemlet {
namespace {

// The program, library or Python module that holds this code, with links followed. Empty if the system does not say.
std::filesystem::path own_path() {
  std::error_code ignored;
  Dl_info found{};
  const void* here = reinterpret_cast<const void*>(&find_installed);
#ifdef __linux__
  // For a program, dladdr gives only what it was called by.
  link_map* object = nullptr;
  if (::dladdr1(here, &found, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  // The link still gives the folder after the program has been replaced, as by an upgrade.
  if (object->l_name[0] == '\0') return std::filesystem::read_symlink("/proc/self/exe", ignored);
#else
  if (::dladdr(here, &found) == 0) return {};
#endif
  return std::filesystem::weakly_canonical(found.dli_fname, ignored);
}

uid_t owner_of(const std::filesystem::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_uid : static_cast<uid_t>(-1);
}

}  // namespace

std::filesystem::path find_installed(const std::filesystem::path& relative) {
  constexpr int kDeepest = 3;  // As for PREFIX/lib/x86_64-linux-gnu/libgemlet.so.
  const std::filesystem::path own = own_path();
  std::filesystem::path prefix = own;
  for (int depth = 0; depth < kDeepest && !own.empty(); ++depth) {
    prefix = prefix.parent_path();
    std::error_code missing;
    std::filesystem::path found = std::filesystem::canonical(prefix / relative, missing);
    if (missing) continue;
    // The search may reach a folder such as /tmp, where anyone could have put a program.
    const bool open_to_all = (std::filesystem::status(prefix, missing).permissions() &
                              std::filesystem::perms::others_write) != std::filesystem::perms::none;
    if (!open_to_all || owner_of(found) == owner_of(own)) return found;
  }
  return {};
}

std::filesystem::path usual_place(const std::filesystem::path& relative) {
  return own_path().parent_path().parent_path() / relative;
}

}  // namespace gemlet
