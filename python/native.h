// What the sources of the native module share.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <span>

#include "gemlet/options.h"

namespace gemlet {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using AcquireGil = nb::gil_scoped_acquire;

// Set from Python, and read by the engine without the GIL.
struct Stop {
  std::atomic<bool> is_set = false;

  StopCheck check() {
    return [this] { return is_set.load(); };
  }
};

inline nb::bytes bytes_of(std::span<const float> values) { return nb::bytes(values.data(), values.size_bytes()); }

void bind_outside(nb::module_& m);

}  // namespace gemlet
