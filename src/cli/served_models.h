// Which models `serve` offers, under which names and with which options.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/catalog.h"

namespace gemlet::cli {

struct ModelChoice {
  std::optional<std::string> model;                        // Unset for all that are on this machine.
  std::vector<std::pair<std::string, std::string>> added;  // Names, and their models as -m takes them.
  std::optional<server::Duration> keep_alive;              // Unset for the usual.
};

// Downloads the models that were named, if need be, and checks that each could be loaded. It is the last use of the
// network. Call it while a ProcessBudget lives, and give the result that one's memory.
server::Catalog find_served_models(const ModelChoice& choice, const Options& options,
                                   const std::function<void(const std::string&)>& log);

}  // namespace gemlet::cli
