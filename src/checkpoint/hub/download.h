#pragma once

#include <string>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/settings.h"

namespace gemlet::hub {

// Brings one file into its blob, going on from what an earlier attempt left, and checks its hash. The caller holds the
// blob's lock. After a failure the bytes that arrived stay for the next attempt, unless they are wrong.
void download_blob(const Settings& settings, const std::string& repository, const std::string& commit,
                   const RemoteFile& file, const Observer& observer);

}  // namespace gemlet::hub
