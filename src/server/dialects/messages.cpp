// Reads a request to Anthropic's /v1/messages.
#include "server/dialects/conversation.h"
#include "server/dialects/message_writer.h"
#include "server/dialects/options.h"
#include "server/dialects/toolbox.h"

namespace gemlet::server {
namespace {

class MessageReader {
 public:
  MessageReader(Chat& chat, int image_tokens, Warnings& warnings)
      : chat_(chat), image_tokens_(image_tokens), warnings_(warnings) {}

  // The results of tools come inside a user's message, and become messages of their own before it.
  void add_turn(Role role, const Field& content) {
    Message message{role};
    const size_t before = chat_.messages.size();
    add_content(message, content);
    const bool only_results = chat_.messages.size() > before && message.content.empty() && message.media.empty();
    if (!only_results) add_message(chat_.messages, std::move(message));
  }

  // One that the client defers is shown to the model from the start, so that finding it later does not spoil the cache.
  void declare(const Field& tool) {
    if (tool["type"] && tool["type"].text() != "custom") return leave_out_hosted_tool(tool["type"], warnings_);
    add_tool(chat_, tool, tool["input_schema"]);
    for (const Field& example : tool["input_examples"].items()) {
      chat_.tools.back().description += "\nExample input: " + example.json().text();
    }
  }

 private:
  void add_content(Message& message, const Field& content) {
    if (content.is_text()) return add_text(message, content.text());
    if (content && !content.is_array()) content.refuse("must be a string or an array of blocks");
    for (const Field& block : content.items()) add_block(message, block);
  }

  void add_block(Message& message, const Field& block) {
    const std::string& name = block["type"].required().text();
    if (name == "server_tool_use" || name == "mcp_tool_use" || name.ends_with("_tool_result")) {
      return leave_out_hosted_tool(block["type"], warnings_);
    }
    if (name == "tool_addition" || name == "tool_removal") return change_tool(block["tool"], name == "tool_addition");
    const std::string_view type =
        block["type"].one_of({"text", "image", "document", "search_result", "thinking", "redacted_thinking", "tool_use",
                              "tool_result", "tool_reference"});
    if (type == "text") add_text(message, block["text"].required().text());
    if (type == "tool_reference") add_text(message, block["tool_name"].text() + "\n");
    if (type == "image") add_image(message, block["source"]);
    if (type == "document" || type == "search_result") add_document(message, block);
    if (type == "thinking") message.reasoning += thinking_of(block["thinking"].text(), block["signature"].text());
    if (type == "tool_result") add_result(block);
    if (type == "tool_use") {
      message.tool_calls.push_back(
          {block["id"].text(), block["name"].required().text(), block["input"].json_or(object()).text()});
    }
  }

  void change_tool(const Field& tool, bool is_added) {
    const Field definition = tool["definition"];
    if (is_added && !definition) return;
    const std::string& name = definition.or_else(tool)["name"].text();
    std::erase_if(chat_.tools, [&](const Tool& known) { return known.name == name; });
    if (is_added) declare(definition);
  }

  void add_image(Message& message, const Field& source) const {
    const bool is_url = source["type"].one_of({"base64", "url"}) == "url";
    add_media(message, MediaKind::image, source[is_url ? "url" : "data"], image_tokens_);
  }

  void add_document(Message& message, const Field& block) {
    if (block["citations"]["enabled"].flag()) block["citations"].refuse("is not supported; leave it out");
    const Field source = block["source"];
    for (const Field& label : {block["title"], block["context"], source}) {
      if (label.is_text()) message.content += label.text() + "\n";
    }
    if (!source.is_object()) {
      add_content(message, block["content"]);
    } else if (source["type"].text() == "text" || source["type"].text() == "content") {
      add_content(message, source["content"].or_else(source["data"]));
    } else {
      source.refuse("must be text; send a PDF as its text, or its pages as images");
    }
    message.content += "\n\n";
  }

  void add_result(const Field& block) {
    Message result{.role = Role::tool, .tool_call_id = block["tool_use_id"].text()};
    if (block["is_error"].flag()) result.content = "Error: ";
    add_content(result, block["content"]);
    add_message(chat_.messages, std::move(result));
  }

  Chat& chat_;
  int image_tokens_;
  Warnings& warnings_;
};

void read_tool_choice(const Field& choice, Chat& chat) {
  const std::string_view mode = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (mode != "auto") chat.tool_choice = mode == "none" ? ToolChoice::none : ToolChoice::required;
  if (mode == "tool") chat.allowed_tools = {choice["name"].required().text()};
  chat.parallel_tool_calls = !choice["disable_parallel_tool_use"].flag();
  check_tool_choice(chat, choice);
}

}  // namespace

Job read_message(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  MessageReader reader(chat, read_image_tokens(body), context.warnings);
  for (const Field& tool : body["tools"].items()) reader.declare(tool);
  reader.add_turn(Role::system, body["system"]);
  const std::vector<Field> items = body["messages"].required().items();
  size_t last_question = 0;
  for (size_t index = 0; index < items.size(); ++index) {
    if (read_role(items[index]["role"]) == Role::user) last_question = index;
  }
  Field effort = body["output_config"]["effort"];
  for (size_t index = 0; const Field& item : items) {
    const bool has_expired = index++ < last_question && item["clear_at"].text() == "next_user_message";
    if (!has_expired) reader.add_turn(read_role(item["role"]), item["content"].required());
    effort = item["output_config"]["effort"].or_else(effort);
  }
  if (items.empty() || chat.messages.empty()) body["messages"].refuse("must not be empty");
  chat.continue_last = chat.messages.back().role == Role::assistant && chat.messages.back().tool_calls.empty();
  if (chat.continue_last) restore_trailing_space(chat.messages.back(), items.back()["content"]);
  read_tool_choice(body["tool_choice"], chat);
  read_thinking(body, chat, request, effort);

  request.prompt = std::move(chat);
  request.schema = read_format(body["output_config"]["format"].or_else(body["output_format"]));
  auto writer = make_message_writer(
      {context.model.name, request.max_tokens, /*hide_thinking=*/body["thinking"]["display"].text() == "omitted"});
  return {.request = std::move(request), .writer = std::move(writer)};
}

}  // namespace gemlet::server
