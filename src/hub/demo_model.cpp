#include "hub/demo_model.h"

#include "base/fail.h"
#include "os/installation.h"

namespace gemlet::hub {

std::filesystem::path locate_demo() {
  constexpr const char* kPlace = "share/gemlet/demo";
  std::filesystem::path folder = find_installed(kPlace);
  if (!folder.empty()) return folder;
  fail(ErrorKind::io,
       "the toy model is not in {}; install gemlet with `cmake --install`, or give -m the folder "
       "models/demo of its source",
       usual_place(kPlace).string());
}

}  // namespace gemlet::hub
