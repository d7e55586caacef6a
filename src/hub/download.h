#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "hub/client.h"
#include "hub/listing.h"

namespace gemlet::hub {

// Brings one file into its blob, going on from what an earlier attempt left, and checks its hash. The caller holds the
// blob's lock. After a failure the bytes that arrived stay for the next attempt, unless they are wrong.
//
// A file longer than `enough` is left unfinished once that many bytes are there. Returns where the bytes are.
std::filesystem::path download_blob(Client& client, const std::string& commit, const RemoteFile& file,
                                    uint64_t enough = UINT64_MAX);

}  // namespace gemlet::hub
