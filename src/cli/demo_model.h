// The toy model that comes with the program, in an ordinary checkpoint folder.
#pragma once

#include <filesystem>
#include <string_view>

namespace gemlet::cli {

// Whether a value of -m names the toy.
bool is_demo(std::string_view model);

// The toy's folder, found from the program's own: in an install prefix, or in the source tree above the build folder.
std::filesystem::path locate_demo();

}  // namespace gemlet::cli
