#pragma once

#include "server/catalog.h"

namespace gemlet::server {

// How long a model is to stay loaded: seconds, or a time as Ollama takes it, such as "1h30m". A negative one is
// kForever. Unset for any other text.
std::optional<Duration> parse_keep_alive(const std::string& text);

}  // namespace gemlet::server
