#include "server/api_error.h"

namespace gemlet::server {
namespace {

constexpr std::string_view kContextCode = "context_length_exceeded";

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
    case ErrorKind::context:
    case ErrorKind::media: return 400;
    case ErrorKind::memory:
    case ErrorKind::cancelled: return 503;
    default: return 500;
  }
}

std::string_view anthropic_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    case 504: return "timeout_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
  }
}

std::string_view openai_type(int status) {
  return status == 429 ? "rate_limit_error" : status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError::ApiError(int http_status, const std::string& message, std::string parameter_path, std::string error_code)
    : std::runtime_error(message),
      status(http_status),
      parameter(std::move(parameter_path)),
      code(std::move(error_code)) {}

ApiError::ApiError(const Error& error)
    : ApiError(status_of(error.kind()), error.what(), {},
               std::string(error.kind() == ErrorKind::context ? kContextCode : "")) {}

Json ApiError::to_json(Vendor vendor) const {
  if (vendor == Vendor::openai) {
    return object({{"error", object({{"message", what()},
                                     {"type", openai_type(status)},
                                     {"param", text_or_null(parameter)},
                                     {"code", text_or_null(code)}})}});
  }
  // This vendor has no code for a full context. Its clients look for these words, and then shorten the conversation.
  const std::string message = std::string(code == kContextCode ? "prompt is too long: " : "") + what();
  return object({{"type", "error"}, {"error", object({{"type", anthropic_type(status)}, {"message", message}})}});
}

}  // namespace gemlet::server
