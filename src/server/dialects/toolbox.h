// OpenAI's tools as the plain functions that Gemma knows, and its calls back again.
#pragma once

#include <map>

#include "server/dialects/dialects.h"

namespace gemlet::server {

// A call, as the client is to see it.
struct ClientCall {
  std::string name;
  std::string space;  // The tool's namespace, if it has one.
  bool free_form = false;
  std::string input;  // The text for a free-form tool, or else the arguments.
};

class Toolbox {
 public:
  // Reads `tools`, `tool_choice` and `parallel_tool_calls`, as either API spells them.
  void read(const Field& body, Chat& chat, Warnings& warnings);
  void add(const Field& tools, Chat& chat, Warnings& warnings, const std::string& space = {});

  ClientCall for_client(const ToolCall& call) const;

 private:
  std::map<std::string, ClientCall> tools_;  // By the name that the model sees.
};

// A call from the history. `details` has its `name`, and either `arguments` or a free-form `input`.
ToolCall read_call(const Field& id, const Field& details);

// For Anthropic's tools too. `details` has the `name`, the `description` and `strict`.
void add_tool(Chat& chat, const Field& details, const Field& schema);
void leave_out_hosted_tool(const Field& type, Warnings& warnings);
void check_tool_choice(const Chat& chat, const Field& choice);

}  // namespace gemlet::server
