#pragma once

#include <string>
#include <string_view>

namespace gemlet {

// What llama.cpp's converter calls a tensor of TowerTensors, less ".weight".
std::string mmproj_name(std::string_view name);

}  // namespace gemlet
