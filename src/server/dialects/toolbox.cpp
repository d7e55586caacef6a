#include "server/dialects/toolbox.h"

#include <fmt/core.h>

#include <algorithm>

namespace gemlet::server {
namespace {

constexpr size_t kMaxTools = 1024;
constexpr size_t kMaxName = 256;
constexpr std::string_view kFreeFormKey = "input";

const std::string& read_name(const Field& name) {
  if (name.required().text().empty() || name.text().size() > kMaxName) {
    name.refuse(fmt::format("must have from 1 to {} characters", kMaxName));
  }
  return name.text();
}

std::string qualified(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

// Chat completions put a tool's details in a member that is named after its type.
Field details_of(const Field& tool) { return tool["function"].or_else(tool["custom"]).or_else(tool); }

std::string model_name_of(const Field& details) {
  return qualified(details["namespace"].text(), read_name(details["name"]));
}

// A free-form tool is a function of one string. The model is shown its grammar, but is not held to it.
std::string free_form_schema(const Field& format) {
  std::string description = "The tool's whole input, as plain text.";
  if (format["type"].one_of({"text", "grammar"}) == "grammar") {
    const Field grammar = format["grammar"].or_else(format);
    description +=
        fmt::format(" It must match this {} grammar:\n{}", grammar["syntax"].text(), grammar["definition"].text());
  }
  return object({{"type", "object"},
                 {"properties", object({{kFreeFormKey, object({{"type", "string"}, {"description", description}})}})},
                 {"required", array({kFreeFormKey})},
                 {"additionalProperties", false}})
      .text();
}

void read_choice(const Field& choice, Chat& chat) {
  if (!choice.is_object()) {
    const std::string_view mode = choice.one_of({"auto", "none", "required"});
    if (mode != "auto") chat.tool_choice = mode == "none" ? ToolChoice::none : ToolChoice::required;
  } else if (choice["type"].one_of({"function", "custom", "allowed_tools"}) != "allowed_tools") {
    chat.tool_choice = ToolChoice::required;
    chat.allowed_tools = {model_name_of(details_of(choice))};
    chat.parallel_tool_calls = false;  // OpenAI makes exactly one call to a function that is named.
  } else {
    const Field allowed = choice["allowed_tools"].or_else(choice);
    for (const Field& tool : allowed["tools"].items()) {
      if (details_of(tool)["name"]) chat.allowed_tools.push_back(model_name_of(details_of(tool)));
    }
    const bool required = allowed["mode"].one_of({"auto", "required"}) == "required";
    if (required && chat.allowed_tools.empty()) choice.refuse("requires a call, but allows no tool that can be called");
    if (required) chat.tool_choice = ToolChoice::required;
    if (chat.allowed_tools.empty()) chat.tool_choice = ToolChoice::none;
  }
}

}  // namespace

void Toolbox::read(const Field& body, Chat& chat, Warnings& warnings) {
  add(body["tools"], chat, warnings);
  chat.parallel_tool_calls = body["parallel_tool_calls"].flag(true);
  read_choice(body["tool_choice"], chat);
  check_tool_choice(chat, body["tool_choice"]);
}

void Toolbox::add(const Field& tools, Chat& chat, Warnings& warnings, const std::string& space) {
  for (const Field& tool : tools.items()) {
    const std::string& type = tool["type"].text();
    if (type == "namespace" && space.empty()) {
      add(tool["tools"], chat, warnings, read_name(tool["name"]));
    } else if (type.empty() || type == "function" || type == "custom") {
      const Field details = details_of(tool);
      add_tool(chat, details, details["parameters"]);
      Tool& added = chat.tools.back();
      const ClientCall original{.name = added.name, .space = space, .free_form = type == "custom"};
      added.name = qualified(space, added.name);
      if (original.free_form) added.parameters = free_form_schema(details["format"]);
      tools_[added.name] = original;
    } else {
      leave_out_hosted_tool(tool["type"], warnings);
    }
  }
}

ClientCall Toolbox::for_client(const ToolCall& call) const {
  const auto tool = tools_.find(call.name);
  ClientCall result = tool == tools_.end() ? ClientCall{.name = call.name} : tool->second;
  result.input = call.arguments.empty() ? "{}" : call.arguments;
  if (result.free_form) {
    const JsonValue arguments = parse_json(result.input);
    result.input = Field(arguments)[kFreeFormKey].text();
  }
  return result;
}

ToolCall read_call(const Field& id, const Field& details) {
  ToolCall call{.id = id.text(), .name = model_name_of(details)};
  if (const Field input = details[kFreeFormKey]) {
    call.arguments = object({{kFreeFormKey, input.text()}}).text();
  } else {
    const Field arguments = details["arguments"];
    call.arguments = arguments.is_object() ? arguments.json().text() : arguments.text();
  }
  return call;
}

void add_tool(Chat& chat, const Field& details, const Field& schema) {
  const Field name = details["name"];
  if (chat.tools.size() == kMaxTools) name.refuse(fmt::format("is past the limit of {} tools", kMaxTools));
  if (schema && !schema.is_object()) schema.refuse("must be a JSON Schema object");
  chat.tools.push_back({read_name(name), details["description"].text(), schema ? schema.json().text() : "",
                        details["strict"].flag(false)});
}

void leave_out_hosted_tool(const Field& type, Warnings& warnings) {
  if (warnings.size() < kMaxTools)
    warnings.push_back(fmt::format("the hosted tool {} was left out", excerpt(type.text())));
}

void check_tool_choice(const Chat& chat, const Field& choice) {
  if (chat.tool_choice == ToolChoice::required && chat.tools.empty()) {
    choice.refuse("requires a call, but `tools` has nothing that can be called here");
  }
  for (const std::string& name : chat.allowed_tools) {
    if (std::ranges::count(chat.tools, name, &Tool::name) == 0) {
      choice.refuse(fmt::format("names {}, which is not among the tools that can be called here", excerpt(name)));
    }
  }
}

}  // namespace gemlet::server
