// Bringing one model of a repository into the cache.
#pragma once

#include <filesystem>

#include "hub/model_name.h"
#include "hub/settings.h"

namespace gemlet::hub {

struct Wanted {
  ModelName name;
  bool drafter = false;    // Otherwise a model, or a drafter if the name can mean nothing else.
  bool unchecked = false;  // Even if gemlet cannot run it.
};

// Downloads what the cache lacks of the hub's newest version, and returns the folder or GGUF file.
std::filesystem::path fetch(const Wanted& wanted, const HubSettings& settings, const Observer& observer);

}  // namespace gemlet::hub
