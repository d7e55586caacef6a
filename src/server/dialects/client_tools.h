// Tools that a vendor defines and the client runs. A request names only their type, as the vendor's models know the
// rest by heart; Gemma is given a description and a schema.
#pragma once

#include <span>

#include "gemlet/chat.h"
#include "server/field.h"

namespace gemlet::server {

// How OpenAI's responses spell a call to one of them.
struct CallItem {
  std::string_view tool_type;
  std::string_view name;  // For the model.
  std::string_view type;
  std::string_view id_prefix;
  std::string_view member;  // It holds the arguments.
  bool is_list = false;     // In a list of one.
  std::string_view fixed_member = {};
  std::string_view fixed_json = {};
};

std::span<const CallItem> call_items();
const CallItem* call_item_for(std::string_view tool_type);  // Null if there is none.

// The functions that stand for a tool of either vendor; none for one that the vendor runs itself.
std::vector<Tool> client_tools(const Field& tool);

}  // namespace gemlet::server
