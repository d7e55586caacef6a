#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "gemlet/options.h"

namespace gemlet {

// The back end that `options` ask for. If it is not the one that the user might expect, `notes` gets the reason.
std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes);

}  // namespace gemlet
