#include "server/access.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "os/file.h"
#include "os/random.h"
#include "os/sockets.h"

namespace gemlet::server {
namespace {

std::string machine_name() { return lower_case(host_name()); }

// "localhost:8080" gives "localhost", and "[::1]:8080" gives "::1".
std::string without_port(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

// Takes the same time wherever the two differ.
bool equals_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t index = 0; index < given.size(); ++index) difference |= given[index] ^ secret[index % secret.size()];
  return difference == 0;
}

}  // namespace

std::string make_api_key() {
  std::array<uint8_t, 24> bytes{};
  if (!fill_with_random(bytes)) {
    fail(ErrorKind::io, "cannot make an API key: {}; set GEMLET_API_KEY", describe_errno(errno));
  }
  return fmt::format("gemlet-{:02x}", fmt::join(bytes, ""));
}

Access::Access(const ServerSettings& settings)
    : key_(settings.api_key),
      names_{"localhost", lower_case(settings.host), machine_name(), machine_name() + ".local",
             // What a container calls the machine that it runs on.
             "host.docker.internal", "host.containers.internal"} {
  for (const std::string& name : settings.allowed_hosts) names_.push_back(without_port(lower_case(name)));
  for (const std::string& origin : settings.allowed_origins) {
    origins_.push_back(lower_case(origin.substr(0, origin.find_last_not_of('/') + 1)));
  }
}

// A site can point its own name at this machine, and then counts as the same origin. It cannot do so with an address.
bool Access::is_own_name(const std::string& name) const {
  return is_ip_address(name) || std::ranges::count(names_, name) > 0 || std::ranges::count(names_, "*") > 0;
}

bool Access::is_allowed_origin(std::string_view origin) const {
  return !origin.empty() && std::ranges::count(origins_, lower_case(origin)) > 0;
}

void Access::check_source(const HttpRequest& request) const {
  const std::string host = lower_case(request.header("host"));
  if (!host.empty() && !is_own_name(without_port(host))) {
    throw ApiError(403, fmt::format("the host {} is not known as this machine; if it is, pass it to --allow-host",
                                    excerpt(without_port(host))));
  }
  const std::string origin = lower_case(request.header("origin"));
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host && !is_allowed_origin(origin)) {
    throw ApiError(403, fmt::format("pages from {} may not use this server; to let them, pass that to --allow-origin",
                                    excerpt(origin)));
  }
}

void Access::check_key(const HttpRequest& request) const {
  if (key_.empty() || equals_secret(request.header("x-api-key"), key_)) return;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view given = request.header("authorization");
  if (lower_case(given).starts_with(kScheme) && equals_secret(trim(given.substr(kScheme.size())), key_)) return;
  throw ApiError(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`", {},
                 "invalid_api_key");
}

void Access::add_cors_headers(const HttpRequest& request, HttpResponse& response) const {
  if (!is_allowed_origin(request.header("origin"))) return;
  response.headers.emplace_back("Access-Control-Allow-Origin", request.header("origin"));
  response.headers.emplace_back("Vary", "Origin");
  if (request.method != "OPTIONS") return;
  response.headers.emplace_back("Access-Control-Allow-Methods", "GET, POST, DELETE");
  response.headers.emplace_back("Access-Control-Allow-Headers", "Authorization, *");  // The star leaves that one out.
  response.headers.emplace_back("Access-Control-Max-Age", "600");
}

}  // namespace gemlet::server
