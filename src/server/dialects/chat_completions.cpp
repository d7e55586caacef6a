// OpenAI's /v1/chat/completions.
#include "server/dialects/choice_writer.h"
#include "server/dialects/conversation.h"
#include "server/dialects/options.h"
#include "server/dialects/toolbox.h"

namespace gemlet::server {
namespace {

class ChatWriter : public ChoiceWriter {
 public:
  ChatWriter(const Field& body, const Model& model, Toolbox toolbox, bool scored)
      : ChoiceWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, body, model),
        toolbox_(std::move(toolbox)),
        scored_(scored) {}

  void end(const Reply& reply) override {
    Json message = object({{"role", "assistant"},
                           {"content", calls_.empty() ? Json(reply.text) : text_or_null(reply.text)},
                           {"refusal", nullptr}});
    if (!reply.reasoning.empty()) message.add("reasoning_content", reply.reasoning);
    if (!calls_.empty()) message.add("tool_calls", calls_);
    end_choice(reply, scored_delta(object()), object({{"message", message}, {"logprobs", logprobs(reply.logprobs)}}));
  }

 private:
  void begin(int /*prompt_tokens*/) override {
    calls_ = array();
    call_count_ = 0;
    emit_delta(object({{"role", "assistant"}, {"content", ""}}));
  }

  void reasoning(std::string_view delta) override { emit_delta(object({{"reasoning_content", delta}})); }
  void text(std::string_view delta) override { emit_choice(scored_delta(object({{"content", delta}}))); }

  void call(const ToolCall& made) override {
    const ClientCall call = toolbox_.for_client(made);
    const std::string_view type = call.free_form ? "custom" : "function";
    Json json = object({{"id", new_id("call_")},
                        {"type", type},
                        {type, object({{"name", call.name}, {call.free_form ? "input" : "arguments", call.input}})}});
    calls_.push(json);
    emit_delta(object({{"tool_calls", array({json.add("index", call_count_++)})}}));
  }

  void emit_delta(const Json& delta) { emit_choice(object({{"delta", delta}, {"logprobs", nullptr}})); }
  Json scored_delta(const Json& delta) { return object({{"delta", delta}, {"logprobs", logprobs(take_scores())}}); }

  Json logprobs(std::span<const TokenLogprobs> scores) const {
    return scored_ ? object({{"content", logprobs_json(scores)}, {"refusal", nullptr}}) : Json();
  }

  Toolbox toolbox_;
  bool scored_;
  Json calls_ = array();
  int call_count_ = 0;
};

Message read_chat_message(const Field& item, int image_tokens) {
  Message message{.role = item["role"].text() == "tool" ? Role::tool : read_role(item["role"])};
  if (message.role != Role::assistant) item["content"].required();
  if (item["function_call"]) item["function_call"].refuse("is not supported; use `tool_calls`");
  add_openai_content(message, item["content"], image_tokens);
  message.reasoning = item["reasoning_content"].or_else(item["reasoning"]).text();
  message.tool_call_id = item["tool_call_id"].text();
  for (const Field& call : item["tool_calls"].items()) {
    message.tool_calls.push_back(read_call(call["id"], call["custom"].or_else(call["function"])));
  }
  return message;
}

}  // namespace

Job read_chat_completion(const Field& body, Context& context) {
  Request request = read_sampling(body);
  Chat chat;
  const int image_tokens = read_image_tokens(body);
  const std::vector<Field> items = body["messages"].required().items();
  for (const Field& item : items) add_message(chat.messages, read_chat_message(item, image_tokens));
  if (chat.messages.empty()) body["messages"].refuse("must not be empty");
  add_verbosity(chat.messages, body["verbosity"]);
  chat.continue_last = body["continue_final_message"].flag();
  if (body["add_generation_prompt"].flag(!chat.continue_last) == chat.continue_last) {
    body["add_generation_prompt"].refuse("must be the opposite of `continue_final_message`");
  }
  if (chat.continue_last) restore_trailing_space(chat.messages.back(), items.back()["content"]);
  read_thinking(body, chat, request);
  Toolbox toolbox;
  toolbox.read(body, chat, context.warnings);

  request.prompt = std::move(chat);
  request.schema = read_format(body["response_format"]);
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  const bool scored = body["logprobs"].flag() || top_logprobs > 0;
  if (scored) request.top_logprobs = top_logprobs;
  return {.request = std::move(request),
          .samples = body["n"].integer(1, kMaxSamples).value_or(1),
          .writer = std::make_unique<ChatWriter>(body, context.model, std::move(toolbox), scored)};
}

}  // namespace gemlet::server
