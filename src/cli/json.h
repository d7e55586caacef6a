// What each command prints under --json: one object on one line.
#pragma once

#include <span>
#include <string_view>

#include "gemlet/event.h"
#include "gemlet/inspect.h"
#include "gemlet/model_store.h"

namespace gemlet {
struct Profile;
}

namespace gemlet::cli {

void print_json(const Reply& reply);
void print_json(const Stats& stats);
void print_json(const Profile& profile);
void print_json(const ModelReport& report);
void print_json(std::span<const StoredModel> models);
void print_json_ids(std::span<const int32_t> ids);
void print_json_text(std::string_view text);

}  // namespace gemlet::cli
