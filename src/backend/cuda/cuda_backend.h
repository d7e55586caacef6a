#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "gemlet/options.h"

namespace gemlet {

// The back end for the first visible NVIDIA GPU. Throws a `device` error that says why there is none to use.
std::unique_ptr<Backend> make_cuda_backend(const Options& options);

// What the user should hear if a library that the back end can do without is missing, or else nothing.
std::string cuda_library_note();

}  // namespace gemlet
