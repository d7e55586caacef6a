#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <memory>

#include "base/ascii.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/shared_library.h"
#include "checkpoint/hub/ascii.h"

namespace gemlet::hub {
namespace {

using Clock = std::chrono::steady_clock;

struct Curl {
  SharedLibrary library{GEMLET_LIBCURL};
  GEMLET_IMPORT(curl_easy_init);
  GEMLET_IMPORT(curl_easy_cleanup);
  GEMLET_IMPORT(curl_easy_setopt);
  GEMLET_IMPORT(curl_easy_getinfo);
  GEMLET_IMPORT(curl_easy_perform);
  GEMLET_IMPORT(curl_easy_strerror);
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

std::string find_token(const Settings& settings) {
  std::error_code ignored;
  const bool in_file = settings.token.empty() && std::filesystem::is_regular_file(settings.token_file, ignored);
  std::string token = trimmed(in_file ? read_text_file(settings.token_file, 64 * kKiB) : settings.token);
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorKind::network, "{} does not hold a token, which is one word such as hf_abc123; correct or remove it",
         in_file ? settings.token_file.string() : "HF_TOKEN");
  }
  return token;
}

class Transfer {
 public:
  Transfer(const Settings& settings, uint64_t offset, const BodyHandler& on_body, const Observer& observer)
      : settings_(settings), offset_(offset), on_body_(on_body), observer_(observer) {
    if (handle_ == nullptr) fail(ErrorKind::network, "libcurl cannot start");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "gemlet");
    set(CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, &receive<&Transfer::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Transfer::on_bytes>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &tick);
    set(CURLOPT_XFERINFODATA, this);
    if (offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
    if (!settings.certificates.empty()) set(CURLOPT_CAINFO, settings.certificates.c_str());

    // libcurl keeps credentials from any other host, port or scheme that a redirect leads to.
    if (const std::string token = find_token(settings); !token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
  }

  Response get(const std::string& url) {
    set(CURLOPT_URL, url.c_str());
    const CURLcode code = (curl().curl_easy_perform)(handle_.get());
    if (exception_) std::rethrow_exception(exception_);
    response_.status = status();
    if (code == CURLE_ABORTED_BY_CALLBACK) {
      response_.failure = fmt::format("nothing arrived for {} s", settings_.timeout.count());
    } else if (code != CURLE_OK) {
      response_.failure = error_text_[0] != '\0' ? error_text_.data() : curl().curl_easy_strerror(code);
    }
    return response_;
  }

 private:
  // The brackets keep curl.h's macros of the same names from expanding.
  template <class Value>
  void set(CURLoption option, Value value) {
    (curl().curl_easy_setopt)(handle_.get(), option, value);
  }

  int status() const {
    long code = 0;
    (curl().curl_easy_getinfo)(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  bool on_header(std::string_view line) {
    constexpr std::string_view kName = "X-ERROR-MESSAGE:";
    if (upper_case(line).starts_with(kName)) response_.explanation = trimmed(line.substr(kName.size(), 300));
    return true;
  }

  bool on_bytes(std::string_view bytes) {
    response_.status = status();
    if (response_.refused()) return false;
    on_body_((response_.status == 206 ? offset_ : 0) + received_, bytes);
    received_ += bytes.size();
    return true;
  }

  // An exception cannot pass through libcurl, so it ends the transfer and is thrown again afterwards.
  template <class Step>
  bool go_on_after(const Step& step) {
    try {
      return step();
    } catch (...) {
      exception_ = std::current_exception();
      return false;
    }
  }

  template <bool (Transfer::*Handler)(std::string_view)>
  static size_t receive(const char* data, size_t /*one*/, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const bool go_on = transfer.go_on_after([&] { return (transfer.*Handler)({data, size}); });
    transfer.last_heard_ = Clock::now();
    return go_on ? size : 0;
  }

  // Called at least once a second. Anything but 0 ends the transfer.
  static int tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const bool go_on = transfer.go_on_after([&] {
      transfer.observer_.check_stop();
      return Clock::now() - transfer.last_heard_ < transfer.settings_.timeout;
    });
    return go_on ? 0 : 1;
  }

  const Settings& settings_;
  const uint64_t offset_;
  const BodyHandler& on_body_;
  const Observer& observer_;
  Response response_;
  uint64_t received_ = 0;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr exception_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl().curl_easy_init(), curl().curl_easy_cleanup};
};

std::string remedy_for(int status, const std::string& page) {
  switch (status) {
    case 401:
    case 404: return fmt::format("check the name at {}; a private or gated model needs a valid HF_TOKEN", page);
    case 403: return fmt::format("accept the model's terms at {} and set HF_TOKEN, or check your proxy", page);
    case 429: return "wait a few minutes, or set HF_TOKEN for a higher limit";
    default: return "try again later";
  }
}

}  // namespace

Response http_get(const Settings& settings, const std::string& url, uint64_t offset, const BodyHandler& on_body,
                  const Observer& observer) {
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail(ErrorKind::network, "HF_ENDPOINT is '{}'; it must start with https:// or http://", settings.endpoint);
  }
  return Transfer(settings, offset, on_body, observer).get(url);
}

std::string describe_failure(const Settings& settings, const Response& response, std::string_view repository) {
  if (response.refused()) {
    const std::string explanation = response.explanation.empty() ? "" : " (" + response.explanation + ")";
    return fmt::format("{} answered HTTP {}{}; {}", settings.endpoint, response.status, explanation,
                       remedy_for(response.status, fmt::format("{}/{}", settings.endpoint, repository)));
  }
  if (response.status == 0) {
    return fmt::format("{} cannot be reached ({}); check the network", settings.endpoint, response.failure);
  }
  return fmt::format("the connection broke after HTTP {} ({}); run the command again to resume", response.status,
                     response.failure);
}

std::string percent_encode(std::string_view path) {
  std::string encoded;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = byte < 0x80 && (std::isalnum(byte) != 0 || c == '/' || c == '-' || c == '_' || c == '.');
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace gemlet::hub
