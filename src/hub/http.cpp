#include "hub/http.h"

#include <curl/curl.h>

#include <fstream>

#include <array>
#include <exception>
#include <memory>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "hub/ascii.h"
#include "os/installation.h"

namespace gemlet::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostHeaders = 256;

// A release brings Debian's libcurl, which knows only Debian's place for the system's authorities, and a list of its
// own.
std::string own_certificates() {
  const char* system = curl_version_info(CURLVERSION_NOW)->cainfo;
  return system != nullptr && !std::ifstream(system) ? find_installed("share/gemlet/cacert.pem").string() : "";
}

class Transfer {
 public:
  Transfer(const HubSettings& settings, const HubRequest& request, const Observer& observer)
      : request_(request), observer_(observer) {
    if (handle_ == nullptr) fail(ErrorKind::network, "libcurl cannot start");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 20L);
    set(CURLOPT_ACCEPT_ENCODING, "identity");  // This also decodes what a proxy compresses unasked.
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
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
    if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
    set_route(settings);

    // libcurl keeps credentials from any other host, port or scheme that a redirect leads to.
    if (!settings.login.empty()) {
      set(CURLOPT_USERPWD, settings.login.c_str());
    } else if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
  }

  HubResponse run() {
    const CURLcode code = curl_easy_perform(handle_.get());
    if (exception_) std::rethrow_exception(exception_);
    response_.status = status();
    response_.unreachable = code != CURLE_OK && never_connected(code);
    if (code == CURLE_ABORTED_BY_CALLBACK) {
      response_.failure = fmt::format("nothing arrived for {} s", request_.timeout.count());
    } else if (code != CURLE_OK && !has_enough_) {
      response_.failure = error_text_[0] != '\0' ? error_text_.data() : curl_easy_strerror(code);
    }
    return response_;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  void set_route(const HubSettings& settings) {
    if (!settings.proxy.empty()) set(CURLOPT_PROXY, settings.proxy.c_str());
    const std::string certificates = settings.certificates.empty() ? own_certificates() : settings.certificates;
    if (!certificates.empty()) {
      for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) set(option, certificates.c_str());
    }
    if (!settings.certificate_folder.empty()) {
      for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH}) {
        set(option, settings.certificate_folder.c_str());
      }
    }
  }

  template <class Value>
  Value info(CURLINFO name) const {
    Value value{};
    curl_easy_getinfo(handle_.get(), name, &value);
    return value;
  }

  int status() const { return static_cast<int>(info<long>(CURLINFO_RESPONSE_CODE)); }

  bool never_connected(CURLcode code) const {
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
           info<curl_off_t>(CURLINFO_CONNECT_TIME_T) == 0 || info<long>(CURLINFO_HTTP_CONNECTCODE) >= 400;
  }

  bool on_header(std::string_view line) {
    const size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      response_.headers.clear();
    } else if (colon == std::string_view::npos) {  // The empty line that ends them.
      response_.status = status();
      has_enough_ = !request_.on_body && response_.describes_file();
    } else if (response_.headers.size() < kMostHeaders) {
      response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
    return !has_enough_;
  }

  bool on_bytes(std::string_view bytes) {
    response_.status = status();
    if (response_.status != 200 && response_.status != 206) return false;
    has_enough_ = !request_.on_body((response_.status == 206 ? request_.offset : 0) + received_, bytes);
    received_ += bytes.size();
    return !has_enough_;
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
      return Clock::now() - transfer.last_heard_ < transfer.request_.timeout;
    });
    return go_on ? 0 : 1;
  }

  const HubRequest& request_;
  const Observer& observer_;
  HubResponse response_;
  uint64_t received_ = 0;
  bool has_enough_ = false;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr exception_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string HubResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HubResponse send(const HubSettings& settings, const HubRequest& request, const Observer& observer) {
  return Transfer(settings, request, observer).run();
}

}  // namespace gemlet::hub
