#include "os/identity.h"

#include <pwd.h>
#include <unistd.h>

namespace gemlet {

int64_t process_id() { return ::getpid(); }

std::filesystem::path account_home() {
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "";
}

}  // namespace gemlet
