// Models by name: from the disk, from the Hugging Face cache, from other programs' stores, or from the hub.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "gemlet/model_store.h"
#include "hub/settings.h"

namespace gemlet::hub {

// The folder or GGUF file that `model` stands for. It is a path, "owner/name[:quant]", a short name or a name of
// Ollama's. A model that the cache or another program's store holds whole is found without the network; any other is
// downloaded, with its towers, and for a short name with its assistant if that can be had.
std::filesystem::path locate(const std::string& model, const HubSettings& settings, const Observer& observer = {});

// Likewise for a drafter. In a repository that has both, it is found among the models that it drafts for.
std::filesystem::path locate_drafter(const std::string& drafter, const HubSettings& settings,
                                     const Observer& observer = {});

// As pull_model.
std::filesystem::path pull(const std::string& model, const HubSettings& settings, const Observer& observer = {},
                           bool force = false);

// Pulls the assistant that drafts for a model of the hub.
std::filesystem::path pull_assistant(const std::string& model, const HubSettings& settings,
                                     const Observer& observer = {});

// That assistant's folder, if the cache holds it. Empty otherwise, and for a model that is given as a path.
std::filesystem::path cached_assistant(const std::string& model, const HubSettings& settings);

// As list_models.
std::vector<StoredModel> list(const HubSettings& settings);

// As remove_model.
Removal remove(const std::string& model, const HubSettings& settings, bool everything = false);

}  // namespace gemlet::hub
