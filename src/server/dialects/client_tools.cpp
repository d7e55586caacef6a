#include "server/dialects/client_tools.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace gemlet::server {
namespace {

constexpr CallItem kCallItems[] = {
    {"shell", "shell", "shell_call", "sh_", "action", false, "environment", R"({"type":"local"})"},
    {"local_shell", "local_shell", "local_shell_call", "lsh_", "action"},
    {"apply_patch", "apply_patch", "apply_patch_call", "apc_", "operation"},
    {"computer", "computer", "computer_call", "cu_", "actions", true, "pending_safety_checks", "[]"},
    {"computer_use_preview", "computer", "computer_call", "cu_", "action", false, "pending_safety_checks", "[]"},
    {"tool_search", "tool_search", "tool_search_call", "tsc_", "arguments", false, "execution", R"("client")"},
};

// The schemas of the arguments, by name. Each vendor has its own meaning for some.
constexpr std::string_view kAnthropicArguments = R"({
  "command": {"type": "string", "description": "The command to run."},
  "restart": {"type": "boolean", "description": "True to restart the shell, in place of a command."},
  "path": {"type": "string", "description": "The absolute path of a file or directory."},
  "old_path": {"type": "string"},
  "new_path": {"type": "string"},
  "file_text": {"type": "string", "description": "The whole content of the file."},
  "old_str": {"type": "string", "description": "Text that occurs exactly once in the file, white space included."},
  "new_str": {"type": "string", "description": "The new text."},
  "insert_line": {"type": "integer", "minimum": 0, "description": "The line to insert after; 0 for the start."},
  "insert_text": {"type": "string"},
  "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2,
                 "description": "The first and last line, counting from 1; -1 for the end."},
  "text": {"type": "string", "description": "Text to type, or keys such as Return or ctrl+s."},
  "coordinate": {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 2, "maxItems": 2,
                 "description": "[x, y], in pixels from the top left."},
  "start_coordinate": {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 2, "maxItems": 2},
  "region": {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 4, "maxItems": 4,
             "description": "[left, top, right, bottom], in pixels."},
  "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
  "scroll_amount": {"type": "integer", "minimum": 0, "description": "Clicks of the wheel."},
  "duration": {"type": "integer", "minimum": 0, "description": "Seconds."},
  "timeout_seconds": {"type": "integer", "minimum": 1}
})";

// What `target` may be differs between the actions.
constexpr std::string_view kBrowserArguments = R"(
  "tab_id": {"type": "string"},
  "url": {"type": "string"},
  "text": {"type": "string"},
  "query": {"type": "string"},
  "ref": {"type": "string"},
  "modifiers": {"type": "string", "description": "Keys to hold, such as ctrl+shift."},
  "repeat": {"type": "integer", "minimum": 1},
  "depth": {"type": "integer", "minimum": 1},
  "filter": {"type": "string", "enum": ["all", "interactive"]},
  "duration": {"type": "integer", "minimum": 0, "maximum": 30, "description": "Seconds."},
  "region": {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 4, "maxItems": 4,
             "description": "[left, top, right, bottom], in pixels."},
  "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
  "scroll_amount": {"type": "integer", "minimum": 1, "maximum": 10},
  "value": {"type": ["string", "number", "boolean"]},
  "paths": {"type": "array", "items": {"type": "string"}},
  "document_ids": {"type": "array", "items": {"type": "string"}})";

constexpr std::string_view kOpenAiArguments = R"({
  "commands": {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": "Command lines, in order."},
  "command": {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": "A program and its arguments."},
  "env": {"type": "object", "additionalProperties": {"type": "string"}, "description": "Variables to set; often none."},
  "working_directory": {"type": "string"},
  "timeout_ms": {"type": "integer", "minimum": 1},
  "max_output_length": {"type": "integer", "minimum": 1, "description": "In characters."},
  "path": {"type": "string", "description": "The file, relative to the workspace."},
  "diff": {"type": "string", "description": "For a new file, each of its lines after a +. For an update, hunks that each begin with a line @@, and then have lines that start with a space (unchanged, about three on each side), - (removed) or + (added). No line numbers and no file header."},
  "query": {"type": "string"}
})";

constexpr std::string_view kOpenAiComputerArguments = R"({
  "x": {"type": "integer", "minimum": 0, "description": "Pixels from the left."},
  "y": {"type": "integer", "minimum": 0, "description": "Pixels from the top."},
  "button": {"type": "string", "enum": ["left", "right", "wheel", "back", "forward"]},
  "path": {"type": "array", "minItems": 2, "items": {"type": "object", "required": ["x", "y"],
           "properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}, "additionalProperties": false}},
  "keys": {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": "Pressed together, such as CTRL and S."},
  "scroll_x": {"type": "integer"},
  "scroll_y": {"type": "integer", "description": "Pixels; positive is down."},
  "text": {"type": "string"}
})";

// One thing that a tool can do, with the names of its arguments.
struct Command {
  std::string_view name;
  std::vector<std::string_view> required = {};
  std::vector<std::string_view> optional = {};
};
using Commands = std::vector<Command>;

JsonText closed_object(const JsonText& properties, const JsonText& required) {
  return object(
      {{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}});
}

// With a `selector`, that argument must be the command's name.
JsonText command_schema(const Field& arguments, const Command& command, std::string_view selector = {}) {
  JsonText properties = object();
  JsonText required = array();
  if (!selector.empty()) {
    properties.add(selector, object({{"const", command.name}}));
    required.push(selector);
  }
  for (const std::string_view name : command.required) required.push(name);
  for (const auto& names : {command.required, command.optional}) {
    for (const std::string_view name : names) properties.add(name, arguments[name].json());
  }
  return closed_object(properties, required);
}

Tool plain_tool(std::string name, std::string description, std::string_view arguments, const Command& command) {
  const JsonValue known = parse_json(std::string(arguments));
  return {std::move(name), std::move(description), command_schema(Field(known), command).text()};
}

// The model is shown all the arguments side by side, and is held to those of the command that it picks.
Tool command_tool(std::string name, std::string description, std::string_view arguments, std::string_view selector,
                  const Commands& commands) {
  const JsonValue known = parse_json(std::string(arguments));
  JsonText names = array(), choices = array(), properties = object();
  std::set<std::string_view> listed;
  description += fmt::format(" Each `{}` takes these arguments, of which those in brackets may be left out:", selector);
  for (const Command& command : commands) {
    names.push(command.name);
    choices.push(command_schema(Field(known), command, selector));
    description += fmt::format("\n{}:", command.name);
    for (const std::string_view argument : command.required) description += fmt::format(" {}", argument);
    for (const std::string_view argument : command.optional) description += fmt::format(" [{}]", argument);
    listed.insert(command.required.begin(), command.required.end());
    listed.insert(command.optional.begin(), command.optional.end());
  }
  properties.add(selector, object({{"type", "string"}, {"enum", names}}));
  for (const std::string_view argument : listed) properties.add(argument, Field(known)[argument].json());
  return {std::move(name), std::move(description),
          closed_object(properties, array({selector})).add("anyOf", choices).text()};
}

std::string describe_screen(const Field& width, const Field& height) {
  std::string text = "Uses a computer's screen, mouse and keyboard. Take a screenshot to see it.";
  if (!width || !height) return text;
  return fmt::format("{} The screen is {} by {} pixels.", text, *width.count(), *height.count());
}

Commands anthropic_actions(bool can_zoom) {
  Commands actions = {{"screenshot"},
                      {"cursor_position"},
                      {"key", {"text"}},
                      {"hold_key", {"text", "duration"}},
                      {"type", {"text"}},
                      {"mouse_move", {"coordinate"}},
                      {"left_mouse_down"},
                      {"left_mouse_up"},
                      {"left_click_drag", {"start_coordinate", "coordinate"}},
                      {"scroll", {"scroll_direction", "scroll_amount"}, {"coordinate", "text"}},
                      {"wait", {"duration"}}};
  for (const char* click : {"left_click", "right_click", "middle_click", "double_click", "triple_click"}) {
    actions.push_back({click, {}, {"coordinate", "text"}});
  }
  if (can_zoom) actions.push_back({"zoom", {"region"}});
  return actions;
}

Tool anthropic_computer(const Field& tool) {
  const Commands first_actions = {
      {"screenshot"}, {"cursor_position"}, {"key", {"text"}}, {"type", {"text"}}, {"mouse_move", {"coordinate"}},
      {"left_click"}, {"right_click"},     {"middle_click"},  {"double_click"},   {"left_click_drag", {"coordinate"}}};
  const bool is_first = tool["type"].text() == "computer_20241022";
  return command_tool(tool["name"].required().text(),
                      describe_screen(tool["display_width_px"], tool["display_height_px"]), kAnthropicArguments,
                      "action", is_first ? first_actions : anthropic_actions(tool["enable_zoom"].flag()));
}

// Here each action is a tool of its own.
std::vector<Tool> computer_toolset(const Field& toolset) {
  std::vector<Tool> tools;
  for (const Command& action : anthropic_actions(/*can_zoom=*/true)) {
    if (!toolset["configs"][action.name]["enabled"].flag(true)) continue;
    tools.push_back(plain_tool(std::string(action.name), "An action on a computer's screen, mouse or keyboard.",
                               kAnthropicArguments, action));
  }
  return tools;
}

std::vector<Tool> browser_toolset(const Field& toolset) {
  const JsonText pixel = object({{"type", "integer"}, {"minimum", 0}});
  const JsonText point = closed_object(
      object({{"type", object({{"const", "coordinate"}})}, {"x", pixel}, {"y", pixel}}), array({"type", "x", "y"}));
  const JsonText element = closed_object(
      object({{"type", object({{"const", "ref"}})}, {"ref", object({{"type", "string"}})}}), array({"type", "ref"}));
  const JsonText either = object({{"anyOf", array({point, element})}});

  std::vector<Tool> tools;
  const auto add = [&](const char* description, const Command& action, const JsonText& target = {}, bool is_on = true) {
    if (!toolset["configs"][action.name]["enabled"].flag(is_on)) return;
    const std::string arguments =
        fmt::format(R"({{"target": {}, "from": {}, {}}})", target.text(), point.text(), kBrowserArguments);
    tools.push_back(plain_tool(std::string(action.name), description, arguments, action));
  };
  add("Goes to a URL, or to back, forward or reload.", {"navigate", {"url"}, {"tab_id"}});
  add("Shows the page.", {"screenshot", {}, {"tab_id"}});
  add("Shows a part of the page, enlarged.", {"zoom", {"region"}, {"tab_id"}});
  add("Lists the page's elements, each with its ref.", {"read_page", {}, {"depth", "filter", "ref", "tab_id"}});
  add("Gives the refs of the elements that fit a description.", {"find", {"query"}, {"tab_id"}});
  add("Gives the page's text.", {"get_page_text", {}, {"tab_id"}});
  for (const char* click : {"left_click", "right_click", "middle_click", "double_click", "triple_click"}) {
    add("Clicks on a point or an element.", {click, {"target"}, {"modifiers", "tab_id"}}, either);
  }
  for (const char* move : {"mouse_move", "left_mouse_down", "left_mouse_up"}) {
    add("Uses the mouse at a point.", {move, {"target"}, {"tab_id"}}, point);
  }
  add("Points at a point or an element.", {"hover", {"target"}, {"tab_id"}}, either);
  add("Drags from one point to another.", {"left_click_drag", {"from", "target"}, {"tab_id"}}, point);
  add("Turns the wheel at a point.", {"scroll", {"target", "scroll_direction"}, {"scroll_amount", "tab_id"}}, point);
  add("Brings an element into view.", {"scroll_to", {"target"}, {"tab_id"}}, element);
  add("Sets a field of a form.", {"form_input", {"target", "value"}, {"tab_id"}}, element);
  add("Types text.", {"type", {"text"}, {"tab_id"}});
  add("Presses keys, such as Return or ctrl+a.", {"key", {"text"}, {"repeat", "tab_id"}});
  add("Holds keys down.", {"hold_key", {"text", "duration"}, {"tab_id"}});
  add("Waits.", {"wait", {"duration"}, {"tab_id"}});
  add("Opens a tab.", {"new_tab"});
  add("Lists the tabs.", {"list_tabs"});
  add("Makes a tab the active one, which actions use unless given a tab_id.", {"switch_tab", {"tab_id"}});
  add("Closes a tab.", {"close_tab", {"tab_id"}});

  // As with the vendor, these must be asked for.
  add("Puts files into a field.", {"file_upload", {"target"}, {"paths", "document_ids", "tab_id"}}, element, false);
  add("Gives the value of a JavaScript expression in the page.", {"javascript_exec", {"text"}, {"tab_id"}}, {}, false);
  add("Gives the console's new lines.", {"read_console", {}, {"tab_id"}}, {}, false);
  add("Lists the page's new network requests.", {"read_network", {}, {"tab_id"}}, {}, false);
  return tools;
}

// The versions are dates, and so sort as text.
Tool text_editor(const Field& tool) {
  const std::string& type = tool["type"].text();
  Commands commands = {{"view", {"path"}, {"view_range"}},
                       {"create", {"path", "file_text"}},
                       {"str_replace", {"path", "old_str", "new_str"}},
                       {"insert", {"path", "insert_line", type < "text_editor_20250728" ? "new_str" : "insert_text"}}};
  if (type < "text_editor_20250429") commands.push_back({"undo_edit", {"path"}});
  return command_tool(tool["name"].required().text(), "Views, creates and edits text files, and lists directories.",
                      kAnthropicArguments, "command", commands);
}

Tool memory_tool(const Field& tool) {
  return command_tool(tool["name"].required().text(),
                      "Keeps notes between conversations, as files under /memories. View that directory before you "
                      "begin a task, and record your progress there.",
                      kAnthropicArguments, "command",
                      {{"view", {"path"}, {"view_range"}},
                       {"create", {"path", "file_text"}},
                       {"str_replace", {"path", "old_str", "new_str"}},
                       {"insert", {"path", "insert_line", "insert_text"}},
                       {"delete", {"path"}},
                       {"rename", {"old_path", "new_path"}}});
}

Tool openai_computer(const Field& tool) {
  std::string description = describe_screen(tool["display_width"], tool["display_height"]);
  if (tool["environment"]) description += fmt::format(" The environment is {}.", tool["environment"].text());
  return command_tool("computer", std::move(description), kOpenAiComputerArguments, "type",
                      {{"screenshot"},
                       {"click", {"button", "x", "y"}},
                       {"double_click", {"x", "y"}},
                       {"drag", {"path"}},
                       {"keypress", {"keys"}},
                       {"move", {"x", "y"}},
                       {"scroll", {"x", "y", "scroll_x", "scroll_y"}},
                       {"type", {"text"}},
                       {"wait"}});
}

std::vector<Tool> openai_shell(const Field& environment) {
  if (environment && environment["type"].text() != "local") return {};
  std::string description = "Runs shell commands on the user's machine.";
  for (const Field& skill : environment["skills"].items()) {
    description += fmt::format("\nThe skill {} is in {}: {}", skill["name"].text(), skill["path"].text(),
                               skill["description"].text());
  }
  return {plain_tool("shell", description, kOpenAiArguments, {"", {"commands"}, {"timeout_ms", "max_output_length"}})};
}

Tool tool_search(const Field& tool) {
  Tool search = plain_tool("tool_search", "Finds more tools.", kOpenAiArguments, {"", {"query"}});
  if (tool["description"]) search.description = tool["description"].text();
  if (tool["parameters"].is_object()) search.parameters = tool["parameters"].json().text();
  return search;
}

}  // namespace

std::span<const CallItem> call_items() { return kCallItems; }

const CallItem* call_item_for(std::string_view tool_type) {
  const auto* item = std::ranges::find(kCallItems, tool_type, &CallItem::tool_type);
  return item == std::end(kCallItems) ? nullptr : item;
}

std::vector<Tool> client_tools(const Field& tool) {
  const std::string& type = tool["type"].text();
  if (type == "shell") return openai_shell(tool["environment"]);
  if (type == "local_shell") {
    return {command_tool(type, "Runs a program on the user's machine.", kOpenAiArguments, "type",
                         {{"exec", {"command", "env"}, {"working_directory", "timeout_ms"}}})};
  }
  if (type == "apply_patch") {
    return {command_tool(
        type, "Creates, changes or deletes one file.", kOpenAiArguments, "type",
        {{"create_file", {"path", "diff"}}, {"update_file", {"path", "diff"}}, {"delete_file", {"path"}}})};
  }
  if (type == "computer" || type == "computer_use_preview") return {openai_computer(tool)};
  if (type == "tool_search" && tool["execution"].text() == "client") return {tool_search(tool)};

  if (type.starts_with("bash_")) {
    return {plain_tool(tool["name"].required().text(),
                       "Runs a command in a bash shell, whose state lasts between calls.", kAnthropicArguments,
                       {"", {}, {"command", "restart"}})};
  }
  if (type.starts_with("wait_")) {
    std::string description = "Waits until a tool call that is still running has a result.";
    if (const auto most = tool["max_wait_seconds"].count()) description += fmt::format(" At most {} seconds.", *most);
    return {
        plain_tool(tool["name"].required().text(), description, kAnthropicArguments, {"", {}, {"timeout_seconds"}})};
  }
  if (type.starts_with("text_editor_")) return {text_editor(tool)};
  if (type.starts_with("memory_")) return {memory_tool(tool)};
  if (type.starts_with("computer_toolset_")) return computer_toolset(tool);
  if (type.starts_with("computer_")) return {anthropic_computer(tool)};
  if (type.starts_with("browser_toolset_")) return browser_toolset(tool);
  return {};
}

}  // namespace gemlet::server
