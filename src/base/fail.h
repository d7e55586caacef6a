#pragma once

#include <fmt/format.h>

#include <string>
#include <system_error>
#include <utility>

#include "gemlet/error.h"

namespace gemlet {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// The system's words for an errno value.
inline std::string describe_errno(int error) { return std::generic_category().message(error); }

}  // namespace gemlet
