#include "hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "base/ascii.h"
#include "base/fail.h"
#include "hub/ascii.h"
#include "os/identity.h"

namespace gemlet::hub {
namespace {

// The value of the first of these variables that has one.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = upper_case(variable(names));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Replaces $NAME and ${NAME} where NAME is set. A service's or a container's settings pass through no shell.
std::string expand_variables(std::string text) {
  constexpr std::string_view kNameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (size_t start = 0; (start = text.find('$', start)) != std::string::npos;) {
    const size_t braces = text[start + 1] == '{' ? 1 : 0;
    const size_t first = start + 1 + braces;
    const size_t end = std::min(text.find_first_not_of(kNameCharacters, first), text.size());
    const char* value = std::getenv(text.substr(first, end - first).c_str());
    if (value == nullptr || (braces > 0 && text[end] != '}')) {
      ++start;
      continue;
    }
    text.replace(start, end + braces - start, value);
    start += std::string_view(value).size();
  }
  return text;
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  const std::string value = expand_variables(variable(names));
  if (value == "~") return home_folder();
  if (value.starts_with("~/")) return home_folder() / value.substr(2);
  return value.empty() ? fallback : std::filesystem::path(value);
}

std::chrono::seconds timeout_variable(const char* name, std::chrono::seconds fallback) {
  constexpr uint64_t kLongest = 365 * 24 * 3600;  // Mirrors ask for billions of seconds, which would overflow a clock.
  const uint64_t seconds = leading_number(variable({name})).value_or(0);
  return seconds > 0 ? std::chrono::seconds(std::min(seconds, kLongest)) : fallback;
}

// The login is kept apart from the address, which messages show.
void read_endpoint(HubSettings& settings) {
  std::string& endpoint = settings.endpoint = trimmed(variable({"HF_ENDPOINT"}));
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();

  const size_t host = endpoint.find("://") == std::string::npos ? 0 : endpoint.find("://") + 3;
  const size_t at = endpoint.rfind('@', endpoint.find('/', host));
  if (at == std::string::npos || at < host) return;
  settings.login = percent_decode(endpoint.substr(host, at - host));
  endpoint.erase(host, at + 1 - host);
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const std::filesystem::path caches = path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const std::filesystem::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  HubSettings settings{
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .symlinks = !is_on({"HF_HUB_DISABLE_SYMLINKS"}),
      .certificates = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}),
      .certificate_folder = variable({"SSL_CERT_DIR"}),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .ollama_stores = {path_variable({"OLLAMA_MODELS"}, home_folder() / ".ollama/models")},
      .home = home_folder(),
  };
  // That of Ollama's service on Linux.
  if (variable({"OLLAMA_MODELS"}).empty()) settings.ollama_stores.emplace_back("/usr/share/ollama/.ollama/models");
  read_endpoint(settings);
  if (!is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    settings.token_file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  }
  // libcurl reads every other proxy variable. Under CGI, which sets REQUEST_METHOD, this one comes from the client.
  if (settings.endpoint.starts_with("http://") && variable({"http_proxy", "REQUEST_METHOD"}).empty()) {
    settings.proxy = variable({"HTTP_PROXY"});
  }
  settings.timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.timeout);
  settings.metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.timeout);
  if (const std::optional<uint64_t> retries = leading_number(variable({"GEMLET_DOWNLOAD_RETRIES"}))) {
    settings.retries = static_cast<int>(std::min<uint64_t>(*retries, 1000));
  }
  return settings;
}

void Observer::note(const std::string& text) const {
  if (on_note) on_note(text);
}

void Observer::check_stop() const {
  if (should_stop && should_stop()) {
    fail(ErrorKind::cancelled, "the download was interrupted; run the command again to resume it");
  }
}

}  // namespace gemlet::hub
