// Reads a request to OpenAI's /v1/responses.
#include "server/dialects/conversation.h"
#include "server/dialects/options.h"
#include "server/dialects/response_writer.h"

namespace gemlet::server {
namespace {

// One turn of the model comes as several items: its reasoning, its text, and each of its calls.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::assistant) add_message(messages, {Role::assistant});
  return messages.back();
}

void add_reasoning(Message& turn, const Field& item) {
  const std::vector<Field> content = item["content"].items();
  for (const Field& part : content.empty() ? item["summary"].items() : content) turn.reasoning += part["text"].text();
}

void add_item(std::vector<Message>& messages, const Field& item, int image_tokens) {
  const std::string& type = item["type"].text();
  if (type == "item_reference" || (type.empty() && !item["role"] && item["id"])) {
    item.refuse("refers to a stored item; send the item itself, as clients do with `store` set to false");
  }
  item["type"].one_of(
      {"message", "reasoning", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"});
  if (type == "reasoning") return add_reasoning(assistant_turn(messages), item);
  if (type.ends_with("_call")) return assistant_turn(messages).tool_calls.push_back(read_call(item["call_id"], item));

  const bool is_result = type.ends_with("_output");
  Message message{.role = is_result ? Role::tool : read_role(item["role"]), .tool_call_id = item["call_id"].text()};
  const Field content = item[is_result ? "output" : "content"].required();
  if (message.role == Role::assistant) return add_openai_content(assistant_turn(messages), content, image_tokens);
  add_openai_content(message, content, image_tokens);
  add_message(messages, std::move(message));
}

// A vendor's own call, from a conversation that began elsewhere.
bool is_hosted_call(const std::string& type) {
  return type == "web_search_call" || type == "file_search_call" || type == "code_interpreter_call" ||
         type == "image_generation_call" || type.starts_with("tool_search_") || type.starts_with("mcp_");
}

void read_input(const Field& body, Chat& chat, Toolbox& toolbox, Context& context) {
  const int image_tokens = read_image_tokens(body);
  const Field input = body["input"];
  if (input.is_text()) return add_message(chat.messages, {Role::user, input.text()});
  for (const Field& item : input.items()) {
    if (item["type"].text() == "additional_tools") {
      toolbox.add(item["tools"], chat, context.warnings);
    } else if (is_hosted_call(item["type"].text())) {
      leave_out_hosted_tool(item["type"], context.warnings);
    } else {
      add_item(chat.messages, item, image_tokens);
    }
  }
  if (chat.messages.empty()) input.refuse("is missing or empty");
}

// A response repeats the settings that it was made with.
Json echo_settings(const Field& body, const Model& model) {
  Json settings = object({{"object", "response"},
                          {"created_at", unix_time()},
                          {"model", model.name},
                          {"parallel_tool_calls", body["parallel_tool_calls"].flag(true)},
                          {"store", body["store"].flag(true)},
                          {"tool_choice", body["tool_choice"].json_or("auto")},
                          {"tools", body["tools"].json_or(array())},
                          {"metadata", body["metadata"].json_or(object())},
                          {"text", body["text"].json_or(object({{"format", object({{"type", "text"}})}}))}});
  for (const char* key :
       {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "top_p"}) {
    settings.add(key, body[key].json());
  }
  return settings;
}

}  // namespace

Job read_response(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  ResponsePlan plan{.settings = echo_settings(body, context.model)};
  const Field previous = body["previous_response_id"];
  const ResponseStore::Loan history = previous ? context.store.lend(previous.text()) : nullptr;
  if (history) chat.messages = history->messages;
  read_input(body, chat, plan.toolbox, context);
  plan.toolbox.read(body, chat, context.warnings);
  if (body["store"].flag(true)) {
    plan.store = &context.store;
    plan.history = chat.messages;
  }

  Message instructions{Role::system};
  add_text(instructions, body["instructions"].text());
  if (!instructions.content.empty()) chat.messages.insert(chat.messages.begin(), std::move(instructions));
  add_verbosity(chat.messages, body["text"]["verbosity"]);
  read_thinking(body, chat, request);
  plan.reasoning_as_summary = static_cast<bool>(body["reasoning"]["summary"]);

  request.prompt = std::move(chat);
  request.schema = read_format(body["text"]["format"]);
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  if (top_logprobs > 0) request.top_logprobs = top_logprobs;
  for (const Field& extra : body["include"].items()) {
    if (extra.text() == "message.output_text.logprobs") request.top_logprobs = top_logprobs;
  }
  return {.request = std::move(request), .writer = make_response_writer(std::move(plan)), .history = history};
}

}  // namespace gemlet::server
