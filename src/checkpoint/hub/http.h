#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace gemlet::hub {

// Receives the next bytes of a file, and their position in it.
using BodyHandler = std::function<void(uint64_t position, std::string_view bytes)>;

struct Response {
  int status = 0;           // Of the last answer, after redirects; 0 if none came.
  std::string failure;      // Why the connection failed; empty if the answer arrived whole.
  std::string explanation;  // The hub's own words on a refusal.

  bool refused() const { return status != 0 && status != 200 && status != 206; }
  bool succeeded() const { return failure.empty() && !refused(); }
};

// Gets `url` from byte `offset` on; a server may send it from the start instead. The token goes to the host of `url`
// alone, wherever that redirects to.
Response http_get(const Settings& settings, const std::string& url, uint64_t offset, const BodyHandler& on_body,
                  const Observer& observer);

// The cause of a failed request, and its remedy.
std::string describe_failure(const Settings& settings, const Response& response, std::string_view repository);

// Makes a file's path fit to stand in a URL.
std::string percent_encode(std::string_view path);

}  // namespace gemlet::hub
