#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemlet::cli {

// "did you mean --temperature?", with those of `names` that `typed` is nearest to. Empty if none is near.
std::string suggest(std::string_view typed, const std::vector<std::string>& names);

}  // namespace gemlet::cli
