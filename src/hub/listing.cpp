#include "hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "hub/ascii.h"

namespace gemlet::hub {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLargestFile = uint64_t{1} << 56;  // Keeps sums of sizes from wrapping.

bool stays_inside(const std::string& name) {
  const std::string path = "/" + name + "/";
  return path.find("//") == std::string::npos && path.find("/./") == std::string::npos &&
         path.find("/../") == std::string::npos && path.find('\0') == std::string::npos;
}

void check_file(const RemoteFile& file, std::string_view url) {
  if (stays_inside(file.name) && file.size.value_or(0) <= kLargestFile) return;
  fail(ErrorKind::network, "{} lists {}, whose name or size no repository can hold; check HF_ENDPOINT", url,
       Json(file.name).dump());
}

RemoteFile parse_file(const Json& entry) {
  const bool in_lfs = entry.contains("lfs") && !entry["lfs"].is_null();
  const Json& details = in_lfs ? entry["lfs"] : entry;
  RemoteFile file{.name = entry.at("rfilename")};
  if (details.contains("size") && !details["size"].is_null()) file.size = details["size"].get<uint64_t>();
  const auto hash = details.find(in_lfs ? "sha256" : "blobId");
  if (hash != details.end() && hash->is_string()) file.hash = *hash;
  if (!is_hex(file.hash, in_lfs ? 64 : 40)) file.hash.clear();
  return file;
}

[[noreturn]] void refuse_listing(std::string_view url) {
  fail(ErrorKind::network, "{} did not answer with a list of files; check HF_ENDPOINT and any proxy or log-in page",
       url);
}

bool can_name_a_blob(std::string_view tag) {
  const auto is_plain = [](unsigned char c) { return c > ' ' && c <= '~' && c != '/' && c != '\\'; };
  return tag.size() <= 128 && !tag.starts_with('.') && std::ranges::all_of(tag, is_plain);
}

}  // namespace

Listing parse_listing(std::string_view json, std::string_view url) {
  try {
    const Json repository = Json::parse(json);
    Listing listing{.commit = repository.at("sha")};
    if (!is_hex(listing.commit, 40)) refuse_listing(url);
    if (!repository.contains("siblings")) return listing;
    for (const Json& entry : repository["siblings"]) {
      const RemoteFile file = parse_file(entry);
      check_file(file, url);
      listing.files[file.name] = file;
    }
    return listing;
  } catch (const Json::exception&) {
    refuse_listing(url);
  }
}

void add_tree_page(Listing& listing, std::string_view json, std::string_view url) {
  try {
    for (const Json& entry : Json::parse(json)) {
      if (entry.at("type") != "file") continue;
      const RemoteFile file{.name = entry.at("path")};
      check_file(file, url);
      listing.files[file.name] = file;
    }
  } catch (const Json::exception&) {
    refuse_listing(url);
  }
}

void describe_from_headers(RemoteFile& file, const HubResponse& response) {
  std::string tag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  file.hash = can_name_a_blob(tag) ? tag : "";

  // The length of a redirect, or of a compressed body, is not that of the file.
  const std::string encoding = response.header("content-encoding");
  const bool is_plain = response.status == 200 && (encoding.empty() || encoding == "identity");
  std::optional<uint64_t> size = leading_number(response.header("x-linked-size"));
  if (!size && is_plain) size = leading_number(response.header("content-length"));
  if (size && *size <= kLargestFile) file.size = size;
}

}  // namespace gemlet::hub
