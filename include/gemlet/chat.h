// A conversation, as the caller states it. All text is UTF-8.
#pragma once

#include <string>
#include <vector>

namespace gemlet {

enum class Role { system, user, assistant, tool };

// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // A JSON Schema, as text. Empty if the function takes none.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object, as text. Empty if there are none.
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::string reasoning;             // For an assistant: what it thought before it answered.
  std::vector<ToolCall> tool_calls;  // For an assistant. The results are the tool messages that directly follow.
  std::string tool_call_id;          // For a tool: the call that `content` answers.
};

}  // namespace gemlet
