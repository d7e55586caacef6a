#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "gemlet/options.h"

namespace gemlet {

// Sets each layer's `kv_bits` as `options.kv` asks, and adds to `notes` what the user should know of that.
void choose_kv_formats(Checkpoint& checkpoint, const Options& options, std::vector<std::string>& notes);

}  // namespace gemlet
