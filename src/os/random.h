#pragma once

#include <cstdint>
#include <span>

namespace gemlet {

// Fills up to 256 bytes from the system's source for secrets. False, with errno set, if that fails.
bool fill_with_random(std::span<uint8_t> bytes);

}  // namespace gemlet
