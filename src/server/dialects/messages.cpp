// Reads a request to Anthropic's /v1/messages.
#include "server/dialects/conversation.h"
#include "server/dialects/history.h"
#include "server/dialects/message_writer.h"
#include "server/dialects/options.h"
#include "server/dialects/toolbox.h"

namespace gemlet::server {
namespace {

class MessageReader {
 public:
  MessageReader(Chat& chat, Toolbox& toolbox, const PartReader& parts)
      : chat_(chat), toolbox_(toolbox), parts_(parts) {}

  // The results of tools come inside a user's message, and become messages of their own before it.
  void add_turn(Role role, const Field& content, const Field& images = {}) {
    Message message{role};
    has_results_ = false;
    parts_.add_images(message, images);
    add_content(message, content);
    const bool only_results =
        has_results_ && message.content.empty() && message.media.empty() && message.tool_calls.empty();
    if (!only_results) add_message(chat_.messages, std::move(message));
  }

  // One that the client defers is shown to the model from the start, so that finding it later does not spoil the cache.
  void declare(const Field& tool) {
    if (tool["type"].text() == "custom") tool["input_schema"].required();
    toolbox_.add(tool, chat_, parts_.warnings);
  }

 private:
  void add_content(Message& message, const Field& content) {
    parts_.add_content(message, content, [&](const Field& block) { add_block(message, block); });
  }

  void add_block(Message& message, const Field& block) {
    const std::string& name = block["type"].required().text();
    if (name == "server_tool_use" || name.starts_with("mcp_") || name.ends_with("_tool_result")) {
      return warn_left_out("hosted tool", block["type"], parts_.warnings);
    }
    if (name == "tool_addition" || name == "tool_removal") return change_tool(block["tool"], name == "tool_addition");
    const std::string_view type =
        block["type"].one_of({"text", "image", "document", "search_result", "thinking", "redacted_thinking", "tool_use",
                              "tool_result", "tool_reference", "compaction"});
    if (type == "text") add_text(message, block["text"].required().text());
    if (type == "tool_reference") add_text(message, block["tool_name"].text() + "\n");
    if (type == "image")
      add_media(message, MediaKind::image, data_of(block["source"].or_else(block)), parts_.image_tokens);
    if (type == "document" || type == "search_result") add_document(message, block);
    if (type == "thinking") message.reasoning += thinking_of(block["thinking"].text(), block["signature"].text());
    if (type == "compaction") add_compaction(message, block);
    if (type == "tool_result") add_result(block);
    if (type == "tool_use") {
      if (message.role != Role::assistant) block.refuse("is a call, which only the assistant makes");
      message.tool_calls.push_back({block["id"].text_or_json(),
                                    qualified(block["toolset_name"].text(), block["name"].text_or_json()),
                                    block["input"].text_or_json()});
    }
  }

  void change_tool(const Field& tool, bool is_added) {
    const Field definition = tool["definition"];
    if (is_added && !definition) return;
    const std::string name = qualified("", definition.or_else(tool)["name"].text());
    std::erase_if(chat_.tools, [&](const Tool& known) { return known.name == name; });
    if (is_added) declare(definition);
  }

  // The vendor's summary of the turns before it.
  void add_compaction(Message& message, const Field& block) {
    if (block["content"]) message.content += block["content"].text() + "\n\n";
    for (const Field& change : block["tool_changes"].items()) add_block(message, change);
  }

  static Field data_of(const Field& source) {
    if (source["file_id"])
      source["file_id"].refuse("names a stored file; this server keeps none, so send it in base64");
    return source["url"].or_else(source["data"]);
  }

  void add_document(Message& message, const Field& block) {
    if (block["citations"]["enabled"].flag() && !parts_.must_accept(message)) {
      block["citations"].refuse("is not supported; leave it out");
    }
    const Field source = block["source"];
    if (!message.content.empty() && !message.content.ends_with('\n')) message.content += "\n\n";
    for (const Field& label : {block["title"], block["context"], source}) {
      if (label.is_text()) message.content += label.text() + "\n";
    }
    if (!source.is_object()) {
      add_content(message, block["content"]);
    } else if (source["type"].text() == "text" || source["type"].text() == "content") {
      add_content(message, source["content"].or_else(source["data"]));
    } else if (const std::string& type = source["media_type"].text();
               type == "application/pdf" || type.starts_with("image/")) {
      return add_media(message, MediaKind::image, data_of(source), parts_.image_tokens);
    } else {
      return add_file(message, data_of(source), parts_.image_tokens);
    }
    message.content += "\n\n";
  }

  void add_result(const Field& block) {
    Message result{.role = Role::tool, .tool_call_id = block["tool_use_id"].text_or_json()};
    if (block["is_error"].flag()) result.content = "Error: ";
    add_content(result, block["content"]);
    add_message(chat_.messages, std::move(result));
    has_results_ = true;
  }

  Chat& chat_;
  Toolbox& toolbox_;
  const PartReader& parts_;
  bool has_results_ = false;  // In the turn that is being read.
};

void read_tool_choice(const Field& choice, Chat& chat) {
  const std::string_view mode = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (mode != "auto") chat.tool_choice = mode == "none" ? ToolChoice::none : ToolChoice::required;
  if (mode == "tool") chat.allowed_tools = {qualified(choice["toolset_name"].text(), choice["name"].required().text())};
  chat.parallel_tool_calls = !choice["disable_parallel_tool_use"].flag();
  check_tool_choice(chat, choice);
}

}  // namespace

ParsedRequest read_message(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  Toolbox toolbox;
  PartReader parts{read_image_tokens(body), context.warnings};
  MessageReader reader(chat, toolbox, parts);
  for (const Field& tool : body["tools"].items()) reader.declare(tool);
  reader.add_turn(Role::system, body["system"]);
  const std::vector<Field> items = body["messages"].required().items();
  size_t last_question = 0;
  for (size_t index = 0; index < items.size(); ++index) {
    if (read_role(items[index]["role"]) == Role::user) last_question = index;
  }
  Field effort = body["output_config"]["effort"];
  const size_t past = count_past(items);
  for (size_t index = 0; const Field& item : items) {
    const Role role = read_role(item["role"]);
    parts.is_past = index < past;
    if (!parts.must_accept({role})) item["content"].required();
    const bool has_expired = index++ < last_question && item["clear_at"].text() == "next_user_message";
    if (!has_expired) reader.add_turn(role, item["content"], item["images"]);
    effort = item["output_config"]["effort"].or_else(effort);
  }
  if (items.empty() || chat.messages.empty()) body["messages"].refuse("must not be empty");
  chat.continue_last = chat.messages.back().role == Role::assistant && chat.messages.back().tool_calls.empty();
  if (chat.continue_last) restore_trailing_space(chat.messages.back(), items.back()["content"]);
  read_tool_choice(body["tool_choice"], chat);
  add_default_system(chat.messages, context.defaults.system);
  read_thinking(body, chat, request, context.defaults, effort);
  add_default_sampling(request, context.defaults);  // The writer needs the limit, to tell it from a full context.

  request.prompt = std::move(chat);
  request.schema = read_schema(body, body["output_config"]["format"].or_else(body["output_format"]));
  auto writer = make_message_writer(
      {context.model.name, request.max_tokens, /*hide_thinking=*/body["thinking"]["display"].text() == "omitted"},
      std::move(toolbox));
  return {.request = std::move(request), .writer = std::move(writer)};
}

}  // namespace gemlet::server
