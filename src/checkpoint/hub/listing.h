#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace gemlet::hub {

struct RemoteFile {
  std::string name;  // Its path in the repository. It cannot lead outside a folder.
  uint64_t size = 0;

  // In hex: SHA-256 of a file in Git LFS, otherwise Git's SHA-1. It names the blob in the cache. Empty if withheld.
  std::string hash;
};

struct Listing {
  std::string commit;  // 40 hex digits.
  std::map<std::string, RemoteFile> files;
};

// Reads the hub's description of a repository, which came from `url`.
Listing parse_listing(std::string_view json, std::string_view url);

}  // namespace gemlet::hub
