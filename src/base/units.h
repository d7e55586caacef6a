#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gemlet {

// "1.47 GiB", "312 MiB", "18 bytes".
std::string format_bytes(uint64_t bytes);

// Reads "2G", "1.75GiB", "512m" or a plain count of bytes. Every unit is a power of two. Throws a usage error.
uint64_t parse_bytes(std::string_view text);

}  // namespace gemlet
