// The toy model that comes with the program, in an ordinary checkpoint folder.
#pragma once

#include <filesystem>

namespace gemlet::hub {

// The toy's folder, share/gemlet/demo under the prefix or the build folder that this code lies in.
std::filesystem::path locate_demo();

}  // namespace gemlet::hub
