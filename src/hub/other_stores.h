// The models that Ollama and LM Studio keep. They are opened where they lie, and nothing there is ever changed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"

namespace gemlet::hub {

// Those that are Gemma 4.
std::vector<StoredModel> list_other_stores(const HubSettings& settings);

// A model by its name in one of them. With a `runner`, it is refused if it cannot run as it would there, and the runner
// hears of what is left out.
std::optional<StoredModel> find_in_other_stores(const std::string& model, const HubSettings& settings,
                                                const Observer* runner = nullptr);

}  // namespace gemlet::hub
