#pragma once

#include <string>

#include "gemlet/event.h"

namespace gemlet::cli {

// Speeds and memory on one line, and streaming on a second where it applies. No newline ends it.
std::string describe(const Stats& stats);

}  // namespace gemlet::cli
