// Which back end a model would get on this machine, and why not the others.
#pragma once

#include <string>
#include <vector>

#include "gemlet/options.h"

namespace gemlet {

struct BackendVerdict {
  std::string name;    // As --device or --isa takes it.
  std::string status;  // For people: "chosen", or why it is unused.
};

// Tries every back end, in the order in which they are preferred.
std::vector<BackendVerdict> explain_backend_choice(const Options& options);

}  // namespace gemlet
