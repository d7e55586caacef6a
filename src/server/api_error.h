#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "gemlet/error.h"
#include "server/json_text.h"

namespace gemlet::server {

enum class Vendor { openai, anthropic, ollama };

using Warnings = std::vector<std::string>;  // For the log.

// A failure, as a client is told of it.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string parameter_path = {}, std::string error_code = {});
  explicit ApiError(const Error& error);

  // The whole body, in that vendor's shape.
  JsonText to_json(Vendor vendor) const;

  int status;
  std::string parameter;  // The part of the request that is at fault, if that is known.
  std::string code;

  // For a prompt that does not fit the context. The counts are 0 if it was given up before its end.
  int context = 0;
  int64_t prompt_tokens = 0;
  int64_t answer_tokens = 0;
};

}  // namespace gemlet::server
