#pragma once

#include <gmock/gmock.h>

#include <string>

#include "gemlet/error.h"

namespace gemlet {

// Matches a callable that throws an Error of this kind whose message holds every one of `words`.
template <class... Words>
auto FailsWith(ErrorKind kind, const Words&... words) {  // NOLINT(readability-identifier-naming): as gMock's matchers.
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(std::string(words)))...));
}

}  // namespace gemlet
