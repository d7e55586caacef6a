#pragma once

#include <chrono>

#include "gemlet/error.h"
#include "gemlet/options.h"

namespace gemlet {

// How often a thread that waits asks whether it is to stop.
constexpr std::chrono::milliseconds kStopInterval(50);

inline void throw_if_stopped(const StopCheck& should_stop) {
  if (should_stop && should_stop()) throw Error(ErrorKind::cancelled, "interrupted");
}

}  // namespace gemlet
