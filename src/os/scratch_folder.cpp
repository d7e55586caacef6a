#include "os/scratch_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/fail.h"

namespace gemlet {

ScratchFolder::ScratchFolder(std::string_view name_prefix) {
  std::string name = std::filesystem::temp_directory_path() / fmt::format("{}XXXXXX", name_prefix);
  if (!::mkdtemp(name.data())) fail(ErrorKind::io, "cannot make {}: {}; set TMPDIR", name, describe_errno(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace gemlet
