#pragma once

#include <fmt/format.h>

#include <utility>

#include "gemlet/error.h"

namespace gemlet {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gemlet
