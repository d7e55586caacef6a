// This process's standard input.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace gemlet {

// Whether a read would return now or within so many milliseconds.
bool wait_for_stdin(int milliseconds);

// How many bytes came: 0 at the end, and nothing if it is worth trying again. Throws an `io` error.
std::optional<size_t> read_from_stdin(std::span<char> out);

}  // namespace gemlet
