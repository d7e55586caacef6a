// Who may use the server. Any web page can make a browser send requests to this machine, so the address that a request
// comes from proves nothing.
#pragma once

#include "server/http.h"

namespace gemlet::server {

// 192 random bits, as text.
std::string make_api_key();

class Access {
 public:
  explicit Access(const ServerSettings& settings);

  // Throw an ApiError: for a request that a foreign web page may have made, and for one without the key.
  void check_source(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  // Lets a page from an allowed origin read the response.
  void add_cors_headers(const HttpRequest& request, HttpResponse& response) const;

 private:
  bool is_own_name(const std::string& name) const;
  bool is_allowed_origin(std::string_view origin) const;

  const std::string& key_;  // The server may yet make one.
  std::vector<std::string> names_;
  std::vector<std::string> origins_;
};

}  // namespace gemlet::server
