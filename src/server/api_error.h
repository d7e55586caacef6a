#pragma once

#include <stdexcept>
#include <string>

#include "gemlet/error.h"
#include "server/json.h"

namespace gemlet::server {

enum class Vendor { openai, anthropic };

// A failure, as a client is told of it.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string parameter_path = {}, std::string error_code = {});
  explicit ApiError(const Error& error);

  // The whole body, in that vendor's shape.
  Json to_json(Vendor vendor) const;

  int status;
  std::string parameter;  // The part of the request that is at fault, if that is known.
  std::string code;
};

}  // namespace gemlet::server
