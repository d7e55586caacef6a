// How bytes travel inside a request.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet::server {

std::string encode_base64(std::string_view bytes);

// Takes either alphabet, with or without padding and line breaks. Unset for anything else.
std::optional<std::string> decode_base64(std::string_view text);

// A part of a URL. A percent sign that starts no code stays.
std::string decode_percents(std::string_view text);

struct FormPart {
  std::string_view name;
  std::string_view value;
};

// The parts of a multipart/form-data body, which they point into. Throws an ApiError.
std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body);

}  // namespace gemlet::server
