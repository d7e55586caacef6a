// OpenAI's /v1/chat/completions.
#include <algorithm>

#include "server/dialects/choice_writer.h"
#include "server/dialects/conversation.h"
#include "server/dialects/history.h"
#include "server/dialects/options.h"

namespace gemlet::server {
namespace {

class ChatWriter : public ChoiceWriter {
 public:
  ChatWriter(const Field& body, const Model& model, Toolbox toolbox, bool scored)
      : ChoiceWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, body, model, std::move(toolbox)),
        scored_(scored),
        shows_reasoning_(body["include_reasoning"].flag(!body["reasoning"]["exclude"].flag())) {}

  void end(const Reply& reply) override {
    if (is_streamed()) return end_choice(reply, scored_delta(object()), object());
    JsonText message = object({{"role", "assistant"},
                               {"content", calls_.empty() ? JsonText(reply.text) : text_or_null(reply.text)},
                               {"refusal", nullptr}});
    if (shows_reasoning_ && !reply.reasoning.empty()) message.add("reasoning_content", reply.reasoning);
    if (!calls_.empty()) message.add("tool_calls", calls_);
    end_choice(reply, scored_delta(object()), object({{"message", message}, {"logprobs", logprobs(reply.logprobs)}}));
  }

 private:
  void begin(int /*prompt_tokens*/) override {
    calls_ = array();
    call_count_ = 0;
    emit_delta(object({{"role", "assistant"}, {"content", ""}}));
  }

  void reasoning(std::string_view delta) override {
    if (shows_reasoning_) emit_delta(object({{"reasoning_content", delta}}));
  }

  void text(std::string_view delta) override { emit_choice(scored_delta(object({{"content", delta}}))); }

  void begin_call(const OpenCall& call) override {
    call_id_ = new_id("call_");
    emit_call(call_json(call));
  }

  void extend_call(const OpenCall& call, std::string_view input) override {
    emit_call(object({{type_of(call), object({{input_key_of(call), input}})}}));
  }

  // One that was cut off stays as far as it got, as with OpenAI, and the choice ends for its length.
  void end_call(const OpenCall& call) override {
    calls_.push(call_json(call));
    ++call_count_;
  }

  static std::string_view type_of(const OpenCall& call) { return call.tool.free_form ? "custom" : "function"; }
  static std::string_view input_key_of(const OpenCall& call) { return call.tool.free_form ? "input" : "arguments"; }

  JsonText call_json(const OpenCall& call) const {
    const JsonText details = object({{"name", call.tool.name}, {input_key_of(call), call.input}});
    return object({{"id", call_id_}, {"type", type_of(call)}, {type_of(call), details}});
  }

  void emit_call(JsonText call) { emit_delta(object({{"tool_calls", array({call.add("index", call_count_)})}})); }
  void emit_delta(const JsonText& delta) { emit_choice(object({{"delta", delta}, {"logprobs", nullptr}})); }
  JsonText scored_delta(const JsonText& delta) {
    return object({{"delta", delta}, {"logprobs", logprobs(take_scores())}});
  }

  JsonText logprobs(std::span<const TokenLogprobs> scores) const {
    return scored_ ? object({{"content", logprobs_json(scores)}, {"refusal", nullptr}}) : JsonText();
  }

  bool scored_;
  bool shows_reasoning_;
  std::string call_id_;
  JsonText calls_ = array();
  int call_count_ = 0;
};

void add_chat_message(std::vector<Message>& messages, const Field& item, const PartReader& parts) {
  const std::string& role = item["role"].text();
  Message message{.role = role == "tool" || role == "function" ? Role::tool : read_role(item["role"])};
  if (!parts.must_accept(message) && !item["images"]) item["content"].required();
  parts.add_images(message, item["images"]);
  parts.add_openai_content(message, item["content"].or_else(item["refusal"]));
  const Field reasoning = item["reasoning_content"].or_else(item["reasoning"]).or_else(item["thinking"]);
  if (reasoning.is_text()) message.reasoning = reasoning.text();
  message.tool_call_id = item["tool_call_id"].text_or_json();
  if (item["function_call"]) message.tool_calls.push_back(read_call({}, item["function_call"]));
  for (const Field& call : entries_of(item["tool_calls"])) {
    message.tool_calls.push_back(read_call(call["id"], call["custom"].or_else(call["function"]).or_else(call)));
  }

  // Google's template also takes the results within the message that made the calls.
  std::vector<Message> results;
  for (const Field& result : entries_of(item["tool_responses"])) {
    const auto call = std::ranges::find(message.tool_calls, result["name"].text(), &ToolCall::name);
    results.push_back({.role = Role::tool,
                       .content = result["response"].text_or_json(),
                       .tool_call_id = call == message.tool_calls.end() ? "" : call->id});
  }
  add_message(messages, std::move(message));
  for (Message& result : results) add_message(messages, std::move(result));
}

}  // namespace

ParsedRequest read_chat_completion(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  PartReader parts{read_image_tokens(body), context.warnings};
  const std::vector<Field> items = body["messages"].required().items();
  for (size_t index = 0, past = count_past(items); index < items.size(); ++index) {
    parts.is_past = index < past;
    add_chat_message(chat.messages, items[index], parts);
  }
  if (chat.messages.empty()) body["messages"].refuse("must not be empty");
  add_default_system(chat.messages, context.defaults.system);
  add_verbosity(chat.messages, body["verbosity"]);
  chat.continue_last = body["continue_final_message"].flag();
  if (body["add_generation_prompt"].flag(!chat.continue_last) == chat.continue_last) {
    body["add_generation_prompt"].refuse("must be the opposite of `continue_final_message`");
  }
  if (chat.continue_last) restore_trailing_space(chat.messages.back(), items.back()["content"]);
  read_thinking(body, chat, request, context.defaults);
  body["skip_special_tokens"].flag();  // vLLM needs it to find reasoning and calls, which are always found here.
  Toolbox toolbox;
  toolbox.read(body, chat, context.warnings);

  request.prompt = std::move(chat);
  request.schema = read_schema(body, body["response_format"]);
  const int top_logprobs = body["top_logprobs"].or_else(body["n_probs"]).integer(0, kMostTopLogprobs).value_or(0);
  const bool scored = body["logprobs"].flag() || top_logprobs > 0;
  if (scored) request.top_logprobs = top_logprobs;
  return {.request = std::move(request),
          .samples = read_samples(body),
          .writer = std::make_unique<ChatWriter>(body, context.model, std::move(toolbox), scored)};
}

}  // namespace gemlet::server
