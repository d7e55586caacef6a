#include "cli/demo_model.h"

#include <array>
#include <climits>
#include <cstdint>

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include "base/fail.h"
#include "checkpoint/hub/ascii.h"

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

// With links followed. Empty if the system does not say.
fs::path own_path() {
  std::error_code ignored;
#ifdef __APPLE__
  std::array<char, PATH_MAX> path{};
  uint32_t size = path.size();
  return _NSGetExecutablePath(path.data(), &size) == 0 ? fs::canonical(path.data(), ignored) : fs::path();
#else
  return fs::read_symlink("/proc/self/exe", ignored);
#endif
}

}  // namespace

bool is_demo(std::string_view model) { return hub::to_upper(model) == "DEMO"; }

fs::path locate_demo() {
  const fs::path prefix = own_path().parent_path().parent_path();
  const std::array places = {prefix / "share/gemlet/demo", prefix / "models/demo"};
  for (const fs::path& place : places) {
    std::error_code ignored;
    if (fs::is_directory(place, ignored)) return place;
  }
  fail(ErrorKind::io,
       "the toy model is in neither {} nor {}; install gemlet with `cmake --install`, or give -m the folder "
       "models/demo of its source",
       places[0].string(), places[1].string());
}

}  // namespace gemlet::cli
