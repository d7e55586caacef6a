#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "base/ascii.h"
#include "base/fail.h"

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

std::filesystem::path home_folder() {
  if (const std::string home = variable({"HOME"}); !home.empty()) return home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  const std::string value = variable(names);
  if (value.starts_with("~/")) return home_folder() / value.substr(2);
  return value.empty() ? fallback : std::filesystem::path(value);
}

}  // namespace

Settings Settings::from_environment() {
  const std::filesystem::path caches = path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const std::filesystem::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  const std::string offline = upper_case(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  Settings settings{
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .endpoint = variable({"HF_ENDPOINT"}),
      .token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}),
      .token_file = path_variable({"HF_TOKEN_PATH"}, home / "token"),
      .certificates = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}),
      .offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE",
  };
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  int seconds = 0;
  std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
  if (seconds > 0) settings.timeout = std::chrono::seconds(seconds);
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
