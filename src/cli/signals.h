// What the commands do about Ctrl-C, SIGTERM and SIGBUS.
#pragma once

#include <filesystem>

#include "os/signals.h"

namespace gemlet::cli {

// Throws a `cancelled` error if a stop was requested.
void check_stop();

// Forgets a Ctrl-C that has had its effect. Throws a `cancelled` error after SIGTERM, which is final.
void carry_on();

// Mapped weights raise SIGBUS if their file shrinks or their drive fails. That then ends the process with a message
// which names this model.
void watch_model(const std::filesystem::path& model);

}  // namespace gemlet::cli
