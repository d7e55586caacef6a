// Asking the hub what a repository holds. huggingface.co says it all in one answer; mirrors say it in several.
#pragma once

#include <string>
#include <vector>

#include "hub/client.h"
#include "hub/listing.h"

namespace gemlet::hub {

// The commit of the main branch and the names of its files, with whatever else comes at no cost.
Listing fetch_listing(Client& client);

// Gives each of these files its hash and, if the server knows it, its size.
void describe_files(Client& client, Listing& listing, const std::vector<std::string>& names);

}  // namespace gemlet::hub
