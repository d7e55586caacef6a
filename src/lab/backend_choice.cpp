#include "lab/backend_choice.h"

#include <fmt/format.h>

#include "backend/select_backend.h"

namespace gemlet {

std::vector<BackendVerdict> explain_backend_choice(const Options& options) {
  std::vector<BackendVerdict> verdicts;
  std::string chosen;
  for (const BackendStatus& backend : survey_backends(options)) {
    std::string status;
    if (!backend.is_usable) {
      status = "unused, as " + backend.detail;
    } else if (backend.is_asked_for && chosen.empty()) {
      chosen = backend.name;
      status = "chosen";
    } else {
      status = backend.is_asked_for ? fmt::format("unused, as {} is faster", chosen)
                                    : "unused, as the flags ask for another";
    }
    if (backend.is_usable && !backend.detail.empty()) status += fmt::format(" ({})", backend.detail);
    verdicts.push_back({backend.name, status});
    for (int number = 0; const std::string& gpu : backend.gpus) {
      verdicts.push_back({fmt::format("{}_gpu_{}", backend.name, ++number), gpu});
    }
  }
  return verdicts;
}

}  // namespace gemlet
