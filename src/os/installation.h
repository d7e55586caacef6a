#pragma once

#include <filesystem>

namespace gemlet {

// A file or folder under the prefix, or the build folder, that this code lies in. Empty if it is not there.
std::filesystem::path find_installed(const std::filesystem::path& relative);

// Where that would be beside an installed program, for messages.
std::filesystem::path usual_place(const std::filesystem::path& relative);

}  // namespace gemlet
