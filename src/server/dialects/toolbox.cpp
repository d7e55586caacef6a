#include "server/dialects/toolbox.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/dialects/history.h"
#include "server/dialects/unread_options.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxTools = 1024;
constexpr size_t kMaxName = 256;

const std::string& read_name(const Field& name) {
  if (name.required().text().empty() || name.text().size() > kMaxName) {
    name.refuse(fmt::format("must have from 1 to {} characters", kMaxName));
  }
  return name.text();
}

// Chat completions put a tool's details in a member that is named after its type.
Field details_of(const Field& tool) { return tool["function"].or_else(tool["custom"]).or_else(tool); }

// Of a tool in `tool_choice`; nothing for one that its vendor runs.
std::string chosen_name(const Field& tool) {
  if (const CallItem* item = call_item_for(tool["type"].text() == "computer_use" ? "computer" : tool["type"].text()))
    return std::string(item->name);
  const Field details = details_of(tool);
  return details["name"] ? qualified(details["namespace"].text(), read_name(details["name"])) : "";
}

// The model is shown a free-form tool's grammar, but is not held to it.
std::string free_form_schema(const Field& format) {
  std::string description = "The tool's whole input, as plain text.";
  if (format["type"].text() == "grammar") {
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

// A tool that is not strict may be someone else's. PHP writes an empty schema as [], and some clients one as a string.
std::string read_parameters(const Field& schema, bool is_strict, Warnings& warnings) {
  if (!schema || schema.is_object()) return schema.text_or_json();
  if (is_strict) schema.refuse("must be a JSON Schema object");
  try {
    if (const JsonValue inner = parse_json(schema.text(), schema.memory()); Field(inner).is_object())
      return schema.text();
  } catch (const ApiError&) {
    if (is_neutral(schema)) return {};
  }
  warn(warnings, "a tool's schema is not an object, so its calls may have any arguments");
  return object({{"type", "object"}}).text();
}

void read_choice(const Field& choice, Chat& chat) {
  if (!choice.is_object()) {
    const std::string_view mode = choice.one_of({"auto", "none", "required"});
    if (mode != "auto") chat.tool_choice = mode == "none" ? ToolChoice::none : ToolChoice::required;
  } else if (choice["type"].text() != "allowed_tools") {
    chat.tool_choice = ToolChoice::required;
    chat.allowed_tools = {chosen_name(choice)};
    if (chat.allowed_tools.front().empty()) choice.refuse("must name a tool that the client runs");
    chat.parallel_tool_calls = false;  // OpenAI makes exactly one call to a function that is named.
  } else {
    const Field allowed = choice["allowed_tools"].or_else(choice);
    for (const Field& tool : allowed["tools"].items()) {
      if (std::string name = chosen_name(tool); !name.empty()) chat.allowed_tools.push_back(std::move(name));
    }
    const bool required = allowed["mode"].one_of({"auto", "required"}) == "required";
    if (required && chat.allowed_tools.empty()) choice.refuse("requires a call, but allows no tool that can be called");
    if (required) chat.tool_choice = ToolChoice::required;
    if (chat.allowed_tools.empty()) chat.tool_choice = ToolChoice::none;
  }
}

}  // namespace

void Toolbox::read(const Field& body, Chat& chat, Warnings& warnings) {
  for (const Field& tool : body["tools"].items()) add(tool, chat, warnings);
  chat.parallel_tool_calls = body["parallel_tool_calls"].flag(true);
  read_choice(body["tool_choice"], chat);
  check_tool_choice(chat, body["tool_choice"]);
}

void Toolbox::add(const Field& tool, Chat& chat, Warnings& warnings, const std::string& space) {
  const std::string& type = tool["type"].text();
  if (type == "namespace" && space.empty()) {
    for (const Field& inner : tool["tools"].items()) add(inner, chat, warnings, read_name(tool["name"]));
  } else if (type.empty() || type == "function" || type == "custom") {
    const Field details = details_of(tool);
    const Field schema = details["parameters"].or_else(details["input_schema"]);
    const bool is_strict = details["strict"].flag();
    const bool free_form = type == "custom" && !schema;  // For Anthropic, "custom" is any function.
    Tool function{read_name(details["name"]), details["description"].text_or_json(),
                  free_form ? free_form_schema(details["format"]) : read_parameters(schema, is_strict, warnings),
                  is_strict};
    declare(std::move(function), {.space = space, .free_form = free_form}, tool, chat);
  } else {
    std::vector<Tool> functions = client_tools(tool);
    if (functions.empty()) warn_left_out("hosted tool", tool["type"], warnings);
    const size_t suffix = type.find("_toolset_");
    const ClientName original{.space = suffix == std::string::npos ? "" : type.substr(0, suffix),
                              .item = call_item_for(type)};
    for (Tool& function : functions) declare(std::move(function), original, tool, chat);
  }
}

void Toolbox::declare(Tool tool, ClientName original, const Field& source, Chat& chat) {
  for (const Field& example : entries_of(source["input_examples"])) {
    tool.description += "\nExample input: " + example.json().text();
  }
  source.count_memory(tool.description.size() +
                      tool.parameters.size());  // A vendor's tool is far larger than its name.
  original.name = tool.name;
  tool.name = qualified(original.space, tool.name);
  tools_[tool.name] = std::move(original);
  if (const auto known = std::ranges::find(chat.tools, tool.name, &Tool::name); known != chat.tools.end()) {
    *known = std::move(tool);
    return;
  }
  if (chat.tools.size() == kMaxTools) source.refuse(fmt::format("is past the limit of {} tools", kMaxTools));
  chat.tools.push_back(std::move(tool));
}

uint64_t Toolbox::bytes() const {
  constexpr uint64_t kNodeBytes = 192;
  uint64_t total = 0;
  for (const auto& entry : tools_) total += kNodeBytes + 2 * entry.first.size();
  return total;
}

ClientName Toolbox::for_client(const std::string& model_name) const {
  const auto tool = tools_.find(model_name);
  return tool == tools_.end() ? ClientName{.name = model_name} : tool->second;
}

std::string qualified(const std::string& space, const std::string& name) {
  std::string whole = space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
  std::ranges::replace(whole, '{', '(');  // In a call, a brace ends the name.
  return whole;
}

ToolCall read_call(const Field& id, const Field& details) {
  const Field input = details[kFreeFormKey];
  return {id.text_or_json(), qualified(details["namespace"].text(), details["name"].text_or_json()),
          input ? object({{kFreeFormKey, input.text_or_json()}}).text() : details["arguments"].text_or_json()};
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
