// The chat page, whose files in page/ and whose libraries are built into the program.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "server/http.h"

namespace gemlet::server {

struct PageFile {
  std::string_view name;
  std::string_view contents;
};

std::span<const PageFile> page_files();

// Unset if the page has no file at this path.
std::optional<HttpResponse> page_at(std::string_view path);

}  // namespace gemlet::server
