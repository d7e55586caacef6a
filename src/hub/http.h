// One HTTP exchange, through libcurl.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace gemlet::hub {

// Receives the next bytes of a file, and their position in it. Returns whether more are wanted.
using BodyHandler = std::function<bool(uint64_t position, std::string_view bytes)>;

struct HubRequest {
  std::string url;
  std::string token;               // Goes to the host, port and scheme of `url` alone, wherever that redirects to.
  std::chrono::seconds timeout{};  // The longest silence to wait out.
  uint64_t offset = 0;             // The first byte wanted. A server may send from the start instead.
  BodyHandler on_body;             // Unset for a HEAD request, which ends at a redirect that describes the file.
};

struct HubResponse {
  int status = 0;                              // Of the last answer, after redirects; 0 if none came.
  std::map<std::string, std::string> headers;  // Of that answer, by their names in lower case.
  std::string failure;                         // Why the connection failed; empty if all that was wanted arrived.
  bool unreachable = false;                    // No connection was made: the route, proxy or certificate failed.

  std::string header(const std::string& name) const;  // Empty if absent.
  bool describes_file() const { return status / 100 == 3 && headers.contains("x-linked-etag"); }
  bool refused() const { return status != 0 && status != 200 && status != 206 && !describes_file(); }
  bool succeeded() const { return failure.empty() && !refused(); }
};

HubResponse send(const HubSettings& settings, const HubRequest& request, const Observer& observer);

}  // namespace gemlet::hub
