#include "hub/metadata.h"

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"

namespace gemlet::hub {
namespace {

constexpr uint64_t kListingLimit = 16 * kMiB;  // Some 60,000 files.
constexpr int kMostPages = 1000;

// With no `body`, only the headers are asked for.
HubResponse ask(Client& client, const std::string& url, std::string* body) {
  HubRequest request{.url = url, .timeout = client.settings().metadata_timeout};
  if (body != nullptr) {
    request.on_body = [&](uint64_t position, std::string_view bytes) {
      if (position + bytes.size() > kListingLimit) {
        fail(ErrorKind::network, "{} lists over {} of names; check HF_ENDPOINT", url, format_bytes(kListingLimit));
      }
      body->resize(position);
      *body += bytes;
      return true;
    };
  }
  for (int failures = 1;; ++failures) {
    HubResponse response = client.send(request);
    if (response.succeeded() || !client.wait_to_retry(response, failures)) return response;
  }
}

// The query of `Link: <URL>; rel="next"`. The rest of the URL is dropped: a mirror passes on the hub's own address, and
// the token must not follow it.
std::string next_query(const HubResponse& response) {
  const std::string links = response.header("link");
  const size_t next = links.find("rel=\"next\"");
  if (next == std::string::npos) return {};
  const size_t start = links.find('?', links.rfind('<', next));
  return start < next ? links.substr(start, links.find('>', start) - start) : "";
}

void add_tree(Client& client, Listing& listing) {
  const std::string url = client.api_url("tree/" + listing.commit);
  std::string query = "?recursive=true&expand=false";
  uint64_t bytes = 0;
  for (int page = 0; page < kMostPages && bytes <= kListingLimit; ++page) {
    std::string json;
    const HubResponse response = ask(client, url + query, &json);
    if (!response.succeeded()) client.give_up("list the files", response);
    add_tree_page(listing, json, url);
    bytes += json.size();
    query = next_query(response);
    if (query.empty()) return;
  }
  fail(ErrorKind::network, "{} lists over {} pages or {} of names; check HF_ENDPOINT", url, kMostPages,
       format_bytes(kListingLimit));
}

}  // namespace

Listing fetch_listing(Client& client) {
  const std::string url = client.api_url("revision/main?blobs=true");
  std::string json;
  if (const HubResponse response = ask(client, url, &json); !response.succeeded()) {
    client.give_up("list the files", response);
  }
  Listing listing = parse_listing(json, url);
  if (listing.files.empty()) add_tree(client, listing);
  return listing;
}

void describe_files(Client& client, Listing& listing, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    RemoteFile& file = listing.files.at(name);
    if (file.is_described()) continue;
    const HubResponse response = ask(client, client.file_url(listing.commit, name), nullptr);
    if (!response.succeeded()) client.give_up("download " + name, response);
    describe_from_headers(file, response);
    if (file.hash.empty()) {
      fail(ErrorKind::network, "{} gives neither a hash nor an ETag for {} of {}; check HF_ENDPOINT and any proxy",
           client.settings().endpoint, name, client.repository());
    }
  }
}

}  // namespace gemlet::hub
