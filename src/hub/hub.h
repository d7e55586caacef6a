// Models by name: from the disk, from the Hugging Face cache, from other programs' stores, or from the hub.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "hub/settings.h"

namespace gemlet::hub {

// The folder or GGUF file that `model` stands for. It is a path, "owner/name[:quant]", a short name or a name of
// Ollama's. A model that the cache or another program's store holds whole is found without the network; any other is
// downloaded, with its towers, and for a short name with its assistant if that can be had.
std::filesystem::path locate(const std::string& model, const Settings& settings, const Observer& observer = {});

// Likewise for a drafter. In a repository that has both, it is found among the models that it drafts for.
std::filesystem::path locate_drafter(const std::string& drafter, const Settings& settings,
                                     const Observer& observer = {});

// Brings the cache's copy of a model and its towers, or of a drafter, up to date with the hub, and returns its folder
// or GGUF file. Without `force`, one that gemlet cannot run is refused from its config or header.
std::filesystem::path pull(const std::string& model, const Settings& settings, const Observer& observer = {},
                           bool force = false);

// Pulls the assistant that drafts for a model of the hub.
std::filesystem::path pull_assistant(const std::string& model, const Settings& settings, const Observer& observer = {});

// That assistant's folder, if the cache holds it. Empty otherwise, and for a model that is given as a path.
std::filesystem::path cached_assistant(const std::string& model, const Settings& settings);

struct CachedModel {
  std::string name;            // As `locate` takes it.
  std::string short_name;      // Empty if it has none.
  std::filesystem::path path;  // Empty for an unfinished download.
  uint64_t bytes = 0;
  std::string store;  // "Ollama" or "LM Studio". Empty for the Hugging Face cache.
};

// What the cache holds in GGUF or safetensors, whichever program put it there, and then Gemma 4 in the other stores.
std::vector<CachedModel> list(const Settings& settings);

struct Removal {
  uint64_t freed_bytes = 0;
  size_t kept_files = 0;  // That other programs fetched. Not counted when one quant is removed.
};

// Deletes one quant if `model` names one. Otherwise it deletes those files of the repository that gemlet would fetch,
// or with `everything`, all of them.
Removal remove(const std::string& model, const Settings& settings, bool everything = false);

}  // namespace gemlet::hub
