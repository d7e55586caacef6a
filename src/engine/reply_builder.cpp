#include "engine/reply_builder.h"

#include <utility>

namespace gemlet {
namespace {

bool has_tools(const Request& request) {
  const auto* chat = std::get_if<Chat>(&request.prompt);
  return chat != nullptr && !chat->tools.empty();
}

}  // namespace

ReplyBuilder::ReplyBuilder(const Tokenizer& tokenizer, const Request& request, Reply& reply, EventHandler on_event,
                           const MemoryAccount& /*account*/)
    : tokenizer_(tokenizer),
      reply_(reply),
      parser_(tokenizer, reply.prompt_ids, has_tools(request)),
      stops_(request.ignore_eos || !request.schema.empty() ? std::vector<std::string>() : request.stop),
      on_event_(std::move(on_event)),
      on_call_delta_(request.on_call_delta),
      scores_all_(request.score_all_tokens) {}

bool ReplyBuilder::push(int32_t id, std::optional<TokenLogprobs> logprobs) {
  if (logprobs && (scores_all_ || (parser_.is_answering() && !tokenizer_.is_marker(id))))
    add_score(std::move(*logprobs));
  const bool was_thinking = parser_.is_thinking();
  add(parser_.push(id));
  if (was_thinking && parser_.is_thinking()) ++reply_.reasoning_tokens;
  return !stops_.stopped();
}

void ReplyBuilder::finish() {
  add(parser_.finish());
  add_text(stops_.finish());
}

void ReplyBuilder::add_score(TokenLogprobs logprobs) {
  emit(TokenScored{reply_.logprobs.emplace_back(std::move(logprobs))});
}

void ReplyBuilder::add(ReplyPart part) {
  if (on_call_delta_) follow_call(part);
  reply_.reasoning += part.reasoning;
  if (!part.reasoning.empty()) emit(ReasoningDelta{part.reasoning});
  add_text(stops_.push(part.text));
  reply_.stop_text = stops_.found();
  if (part.call) {
    add_text(stops_.finish());  // What was held back came before the call.
    emit(ToolCalled{reply_.tool_calls.emplace_back(std::move(*part.call))});
  }
}

void ReplyBuilder::follow_call(ReplyPart& part) {
  if (part.call_arguments.empty() && !part.call_is_broken) return;
  if (!part.call_name.empty()) add_text(stops_.finish());
  const std::string broken_text = part.call_is_broken ? std::exchange(part.text, {}) : "";
  has_broken_call_ = has_broken_call_ || part.call_is_broken;
  on_call_delta_({part.call_name, part.call_arguments, broken_text});
}

void ReplyBuilder::add_text(const std::string& text) {
  reply_.text += text;
  if (!text.empty()) emit(TextDelta{text});
}

void ReplyBuilder::emit(const Event& event) const {
  if (on_event_) on_event_(event);
}

}  // namespace gemlet
