#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "hub/http.h"

namespace gemlet::hub {

struct RemoteFile {
  std::string name;  // Its path in the repository. It cannot lead outside a folder.
  std::optional<uint64_t> size;

  // It names the blob in the cache. From the hub it is in hex: SHA-256 of a file in Git LFS, otherwise Git's SHA-1. A
  // mirror may give some other tag, or nothing.
  std::string hash;

  bool is_described() const { return size && !hash.empty(); }
};

struct Listing {
  std::string commit;  // 40 hex digits.
  std::map<std::string, RemoteFile> files;
};

// Reads the hub's description of a repository, which came from `url`. A mirror may leave out the files or their
// details.
Listing parse_listing(std::string_view json, std::string_view url);

// Adds the names on one page of the repository's tree. Its hashes are left: huggingface_hub goes by a file's ETag, so a
// mirror can get them wrong unnoticed.
void add_tree_page(Listing& listing, std::string_view json, std::string_view url);

// Fills in a file's size and hash from the answer to a HEAD request for it. The hash stays empty if there is no ETag.
void describe_from_headers(RemoteFile& file, const HubResponse& response);

}  // namespace gemlet::hub
