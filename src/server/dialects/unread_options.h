// The options of the vendors and of other servers that no dialect reads.
#pragma once

#include "server/api_error.h"
#include "server/field.h"

namespace gemlet::server {

// Null, false and empty never change an answer, and neither do the values of `neutral`: JSON, separated by spaces.
bool is_neutral(const Field& option, std::string_view neutral = {});

// Refuses the options of other servers that would change a vector or a ranking.
void check_embedding_options(const Field& body);

// Call it last. Refuses what was not read and is known to change an answer, and warns of what is not known at all.
void check_unread_options(const Field& body, Warnings& warnings);

}  // namespace gemlet::server
