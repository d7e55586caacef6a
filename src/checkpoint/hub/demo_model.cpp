#include "checkpoint/hub/demo_model.h"

#include <dlfcn.h>

#ifdef __linux__
#include <link.h>
#endif

#include "base/ascii.h"
#include "base/fail.h"

namespace gemlet::hub {
namespace {

// The program, library or Python module that holds this code, with links followed. Empty if the system does not say.
std::filesystem::path own_path() {
  Dl_info found{};
  const void* here = reinterpret_cast<const void*>(&locate_demo);
#ifdef __linux__
  // For a program, dladdr gives only what it was called by.
  link_map* object = nullptr;
  if (::dladdr1(here, &found, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  if (object->l_name[0] == '\0') found.dli_fname = "/proc/self/exe";
#else
  if (::dladdr(here, &found) == 0) return {};
#endif
  std::error_code ignored;
  return std::filesystem::canonical(found.dli_fname, ignored);
}

}  // namespace

bool is_demo(std::string_view model) { return upper_case(model) == "DEMO"; }

std::filesystem::path locate_demo() {
  constexpr int kDeepest = 3;  // As for PREFIX/lib/x86_64-linux-gnu/libgemlet.so.
  const std::filesystem::path own = own_path();
  std::filesystem::path prefix = own;
  for (int depth = 0; depth < kDeepest; ++depth) {
    prefix = prefix.parent_path();
    std::error_code missing;
    std::filesystem::path folder = std::filesystem::canonical(prefix / "share/gemlet/demo", missing);
    if (!missing) return folder;
  }
  fail(ErrorKind::io,
       "the toy model is not in {}; install gemlet with `cmake --install`, or give -m the folder models/demo of its "
       "source",
       (own.parent_path().parent_path() / "share/gemlet/demo").string());
}

}  // namespace gemlet::hub
