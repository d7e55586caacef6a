#include "server/api_error.h"

#include <fmt/format.h>

#include "gemlet/limits.h"

namespace gemlet::server {
namespace {

constexpr std::string_view kContextCode = "context_length_exceeded";

// The vendors' clients try again after any 5xx, so that is only for what may pass.
int status_of(const Error& error) {
  if (dynamic_cast<const TooLargeError*>(&error) != nullptr) return 413;
  switch (error.kind()) {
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

// Agents know a full context only by their vendor's words, and read from those how far to shorten the conversation.
std::string context_message(const ApiError& error, Vendor vendor) {
  const bool is_counted = error.prompt_tokens > 0;
  const int64_t prompt = is_counted ? error.prompt_tokens : error.context + 1;
  const int64_t answer = error.answer_tokens;
  if (vendor == Vendor::anthropic) {
    if (answer > error.context) return fmt::format("prompt is too long: {}", error.what());
    return fmt::format("prompt is too long: {} tokens > {} maximum{}", prompt, error.context - answer,
                       is_counted ? "" : fmt::format(", and more were not counted: {}", error.what()));
  }
  const std::string limit = fmt::format("This model's maximum context length is {} tokens. However,", error.context);
  if (!is_counted) return fmt::format("{} {}.", limit, error.what());
  const std::string excess = answer == 0
                                 ? fmt::format("your messages resulted in {} tokens", prompt)
                                 : fmt::format("you requested {} tokens ({} in the messages, {} in the completion)",
                                               prompt + answer, prompt, answer);
  return fmt::format("{} {}. Please reduce the length of the messages.", limit, excess);
}

}  // namespace

ApiError::ApiError(int http_status, const std::string& message, std::string parameter_path, std::string error_code)
    : std::runtime_error(message),
      status(http_status),
      parameter(std::move(parameter_path)),
      code(std::move(error_code)) {}

ApiError::ApiError(const Error& error)
    : ApiError(status_of(error), error.what(), {},
               std::string(error.kind() == ErrorKind::context ? kContextCode : "")) {
  if (const auto* counted = dynamic_cast<const ContextError*>(&error)) {
    prompt_tokens = counted->prompt_tokens;
    answer_tokens = counted->answer_tokens;
  }
}

JsonText ApiError::to_json(Vendor vendor) const {
  const std::string message = code == kContextCode ? context_message(*this, vendor) : what();
  if (vendor == Vendor::ollama) return object({{"error", message}});
  if (vendor == Vendor::openai) {
    return object({{"error", object({{"message", message},
                                     {"type", openai_type(status)},
                                     {"param", text_or_null(parameter)},
                                     {"code", text_or_null(code)}})}});
  }
  return object({{"type", "error"}, {"error", object({{"type", anthropic_type(status)}, {"message", message}})}});
}

}  // namespace gemlet::server
