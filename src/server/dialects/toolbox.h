// The vendors' tools as the plain functions that Gemma knows, and its calls back again.
#pragma once

#include <map>

#include "gemlet/request.h"
#include "server/api_error.h"
#include "server/dialects/client_tools.h"

namespace gemlet::server {

// A tool, as the client knows it.
struct ClientName {
  std::string name;
  std::string space;  // Its namespace or toolset, if it has one.
  bool free_form = false;
  const CallItem* item = nullptr;  // Set if its calls have an item type of their own.
};

class Toolbox {
 public:
  // Reads `tools`, `tool_choice` and `parallel_tool_calls`, as either of OpenAI's APIs spells them.
  void read(const Field& body, Chat& chat, Warnings& warnings);

  // One tool of either vendor. It takes the place of an earlier one of its name.
  void add(const Field& tool, Chat& chat, Warnings& warnings, const std::string& space = {});

  ClientName for_client(const std::string& model_name) const;
  uint64_t bytes() const;  // Of memory.

 private:
  void declare(Tool tool, ClientName original, const Field& source, Chat& chat);

  std::map<std::string, ClientName> tools_;  // By the name that the model sees.
};

// A free-form tool is a function of this one string.
inline constexpr std::string_view kFreeFormKey = "input";

// The name that the model sees.
std::string qualified(const std::string& space, const std::string& name);

// A call from the history. `details` has its `name`, and either `arguments` or a free-form `input`.
ToolCall read_call(const Field& id, const Field& details);

void check_tool_choice(const Chat& chat, const Field& choice);

}  // namespace gemlet::server
