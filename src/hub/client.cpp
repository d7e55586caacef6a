#include "hub/client.h"

#include <algorithm>
#include <array>
#include <optional>
#include <thread>

#include "base/encoding/text_decoder.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "hub/ascii.h"
#include "os/file.h"

namespace gemlet::hub {
namespace {

// Those that huggingface_hub retries.
constexpr std::array kPassingStatuses{408, 429, 500, 502, 503, 504};

constexpr uint64_t kLongestWaitSeconds = 600;  // The hub counts requests in windows of five minutes.

// The seconds after which the server says to come back. The hub writes `RateLimit: "api";r=0;t=55`.
std::optional<uint64_t> requested_wait(const HubResponse& response) {
  const std::string limit = response.header("ratelimit");
  const size_t reset = limit.find("t=", limit.find("r=0"));
  if (response.status == 429 && reset != std::string::npos) return leading_number(limit.substr(reset + 2));
  return leading_number(response.header("retry-after"));
}

}  // namespace

Client::Client(const HubSettings& settings, std::string repository, const Observer& observer)
    : settings_(settings), repository_(std::move(repository)), observer_(observer) {
  if (settings.offline) {
    fail(ErrorKind::network, "cannot download {} into {}: HF_HUB_OFFLINE is set; unset it", repository_,
         settings.cache.string());
  }
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail(ErrorKind::network, "HF_ENDPOINT is '{}'; it must start with https:// or http://", settings.endpoint);
  }
  if (!settings.login.empty()) return;
  std::error_code ignored;
  const bool in_file = settings.token.empty() && std::filesystem::is_regular_file(settings.token_file, ignored);
  token_ = trimmed(in_file ? read_text_file(settings.token_file, 64 * kKiB) : settings.token);
  if (std::ranges::any_of(token_, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorKind::network, "{} does not hold a token, which is one word such as hf_abc123; correct or remove it",
         token_source());
  }
}

std::string Client::api_url(std::string_view route) const {
  return fmt::format("{}/api/models/{}/{}", settings_.endpoint, repository_, route);
}

std::string Client::file_url(const std::string& commit, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, commit, percent_encode(file));
}

HubResponse Client::send(HubRequest request) {
  request.token = token_;
  HubResponse response = hub::send(settings_, request, observer_);
  was_reached_ |= response.status != 0;
  if (response.status != 401 || token_.empty()) return response;

  request.token.clear();
  HubResponse anonymous = hub::send(settings_, request, observer_);
  if (anonymous.status == 401 || anonymous.status == 403 || anonymous.status == 404) return response;
  if (anonymous.status != 0 && !anonymous.refused()) {
    observer_.note(fmt::format("The hub rejects the token in {}, which may have expired; {} needs none", token_source(),
                               repository_));
    token_.clear();
  }
  return anonymous;
}

bool Client::wait_to_retry(const HubResponse& response, int failures) const {
  // A hub that has never answered is most likely out of reach for good, and the user should hear so at once.
  const bool may_pass = response.refused() ? std::ranges::count(kPassingStatuses, response.status) > 0
                                           : was_reached_ || !response.unreachable;
  const uint64_t seconds = requested_wait(response).value_or(uint64_t{1} << std::clamp(failures - 1, 0, 3));
  if (!may_pass || failures > settings_.retries || seconds > kLongestWaitSeconds) return false;

  observer_.note(fmt::format("{}; trying again in {} s ({} of {})",
                             response.refused() ? fmt::format("The hub answered HTTP {}", response.status)
                                                : fmt::format("The connection failed ({})", response.failure),
                             seconds, failures, settings_.retries));
  const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (std::chrono::steady_clock::now() < until) {
    observer_.check_stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

void Client::give_up(std::string_view action, const HubResponse& response) const {
  if (response.refused()) {
    const std::string explanation = response.header("x-error-message").substr(0, 300);
    fail(ErrorKind::network, "cannot {} of {}: {} answered HTTP {}{}; {}", action, repository_, settings_.endpoint,
         response.status, explanation.empty() ? "" : " (" + explanation + ")", remedy_for(response.status));
  }
  if (response.status == 0) {
    const bool is_untrusted = response.failure.find("certificate") != std::string::npos;
    fail(ErrorKind::network, "cannot {} of {}: {} cannot be reached ({}); {}", action, repository_, settings_.endpoint,
         response.failure, is_untrusted ? "name its authority's certificate in SSL_CERT_FILE" : "check the network");
  }
  fail(ErrorKind::network, "cannot {} of {}: the connection broke after HTTP {} ({}); run the command again to resume",
       action, repository_, response.status, response.failure);
}

std::string Client::token_source() const {
  return settings_.token.empty() ? settings_.token_file.string() : "HF_TOKEN";
}

std::string Client::remedy_for(int status) const {
  const std::string page = fmt::format("{}/{}", settings_.endpoint, repository_);
  if (status == 401 && !token_.empty()) {
    return fmt::format("the token in {} may have expired; renew it with `hf auth login`, and check the name at {}",
                       token_source(), page);
  }
  switch (status) {
    case 401:
    case 404: return fmt::format("check the name at {}; a private or gated model needs a valid HF_TOKEN", page);
    case 403: return fmt::format("accept the model's terms at {} and set HF_TOKEN, or check your proxy", page);
    case 407: return "give the proxy's user and password in its address, in https_proxy";
    case 429: return "wait a few minutes, or set HF_TOKEN for a higher limit";
    default: return "try again later";
  }
}

}  // namespace gemlet::hub
