// Requests about one repository: who is asking, when to ask again, and what to tell the user when that fails.
#pragma once

#include <string>
#include <string_view>

#include "hub/http.h"
#include "hub/settings.h"

namespace gemlet::hub {

class Client {
 public:
  // Refuses to start when offline, or with an endpoint or a token that cannot be one.
  Client(const HubSettings& settings, std::string repository, const Observer& observer);

  const HubSettings& settings() const { return settings_; }
  const std::string& repository() const { return repository_; }
  const Observer& observer() const { return observer_; }

  std::string api_url(std::string_view route) const;
  std::string file_url(const std::string& commit, const std::string& file) const;

  // Sends a request to the endpoint, with the token. A token that the hub rejects is dropped if it can do without.
  HubResponse send(HubRequest request);

  // Whether a request is worth sending again, having failed so many times in a row. If so, this waits until it is time.
  bool wait_to_retry(const HubResponse& response, int failures) const;

  // Throws a network error: `action` cannot be done, the cause, and the remedy.
  [[noreturn]] void give_up(std::string_view action, const HubResponse& response) const;

 private:
  std::string token_source() const;
  std::string remedy_for(int status) const;

  const HubSettings& settings_;
  std::string repository_;
  const Observer& observer_;
  std::string token_;
  bool was_reached_ = false;
};

}  // namespace gemlet::hub
