#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "gemlet/options.h"

namespace gemlet {

// The back end that `options` ask for. If it is not the one that the user might expect, `notes` gets the reason.
std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes);

// A device, or one set of the CPU's kernels.
struct BackendStatus {
  std::string name;  // As --device or --isa takes it.
  bool is_usable = false;
  std::string detail;         // What it is, or why it cannot be used.
  bool is_asked_for = false;  // The options allow it.
};

// Tries every back end, in the order in which they are preferred.
std::vector<BackendStatus> survey_backends(const Options& options);

}  // namespace gemlet
