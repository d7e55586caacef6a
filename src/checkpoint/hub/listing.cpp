#include "checkpoint/hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "checkpoint/hub/ascii.h"

namespace gemlet::hub {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLargestFile = uint64_t{1} << 56;  // Keeps sums of sizes from wrapping.

bool stays_inside(const std::string& name) {
  const std::string path = "/" + name + "/";
  return path.find("//") == std::string::npos && path.find("/./") == std::string::npos &&
         path.find("/../") == std::string::npos && path.find('\0') == std::string::npos;
}

RemoteFile parse_file(const Json& entry, std::string_view url) {
  const bool in_lfs = entry.contains("lfs") && !entry["lfs"].is_null();
  RemoteFile file{
      .name = entry.at("rfilename"),
      .size = (in_lfs ? entry["lfs"] : entry).at("size"),
      .hash = in_lfs ? entry["lfs"].value("sha256", "") : entry.value("blobId", ""),
  };
  if (!stays_inside(file.name) || file.size > kLargestFile) {
    fail(ErrorKind::network, "{} lists {}, whose name or size no repository can hold; check HF_ENDPOINT", url,
         entry["rfilename"].dump());
  }
  if (!is_hex(file.hash, in_lfs ? 64 : 40)) file.hash.clear();
  return file;
}

}  // namespace

Listing parse_listing(std::string_view json, std::string_view url) {
  try {
    const Json repository = Json::parse(json);
    Listing listing{.commit = repository.at("sha")};
    for (const Json& entry : repository.at("siblings")) {
      const RemoteFile file = parse_file(entry, url);
      listing.files[file.name] = file;
    }
    if (is_hex(listing.commit, 40)) return listing;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  fail(ErrorKind::network, "{} did not answer with a list of files; check HF_ENDPOINT and any proxy or log-in page",
       url);
}

}  // namespace gemlet::hub
