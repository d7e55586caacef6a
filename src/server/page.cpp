#include "server/page.h"

namespace gemlet::server {
namespace {

// The browser itself then refuses to reach any other host, to parse a string as markup, and to frame the page. The one
// exception is the policy in page/markdown.js that looks up entities such as &copy;. KaTeX sets a few style attributes.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; font-src 'self'; "
    "connect-src 'self'; img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types entity";

std::string content_type(std::string_view name) {
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".woff2")) return "font/woff2";
  return "text/html; charset=utf-8";
}

}  // namespace

std::optional<HttpResponse> page_at(std::string_view path) {
  if (path == "/") path = "/index.html";
  for (const PageFile& file : page_files()) {
    if (!path.starts_with('/') || path.substr(1) != file.name) continue;
    return HttpResponse{
        .type = content_type(file.name),
        .headers = {{"Content-Security-Policy", std::string(kPolicy)}, {"Referrer-Policy", "no-referrer"}},
        .static_body = file.contents};
  }
  return std::nullopt;
}

}  // namespace gemlet::server
