#include "os/identity.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace gemlet {

int64_t process_id() { return ::getpid(); }

std::filesystem::path home_folder() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr && *user->pw_dir != '\0' ? user->pw_dir : ".";
}

std::filesystem::path user_cache_folder() {
  const char* folder = std::getenv("XDG_CACHE_HOME");
  return folder != nullptr && *folder == '/' ? folder : home_folder() / ".cache";
}

}  // namespace gemlet
