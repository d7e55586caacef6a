#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"
#include "gemlet/options.h"

namespace gemlet {

// Sets each layer's `kv_bits` as `options.kv` asks, and adds to `notes` what the user should know of that. If it
// throws, nothing has changed; a `device` error means that another back end could do it.
void choose_kv_formats(Checkpoint& checkpoint, const Options& options, const BackendTraits& traits,
                       std::vector<std::string>& notes);

}  // namespace gemlet
