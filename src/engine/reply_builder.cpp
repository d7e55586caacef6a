#include "engine/reply_builder.h"

#include <algorithm>
#include <utility>

namespace gemlet {
namespace {

bool has_tools(const Request& request) {
  const auto* chat = std::get_if<Chat>(&request.prompt);
  return chat != nullptr && !chat->tools.empty();
}

bool uses_stop_strings(const Request& request) { return !request.ignore_eos && request.schema.empty(); }

// The search for a stop string has a table, and copies of the string.
MemoryMeter meter_for(const Request& request, const MemoryAccount& account) {
  MemoryMeter memory(account, "this answer", request.should_stop);
  if (!uses_stop_strings(request)) return memory;
  for (const std::string& stop : request.stop) memory.add((sizeof(size_t) + 4) * stop.size());
  return memory;
}

// A vector that grows is copied. Few tokens are too long for a string's own buffer, and those get a block of their own.
uint64_t score_bytes(size_t alternatives) {
  constexpr uint64_t kForLongTokens = 8;
  return 2 * sizeof(TokenLogprobs) + (1 + alternatives) * (sizeof(TokenScore) + kForLongTokens);
}

int64_t certain_scores(const Request& request, const Reply& reply) {
  if (!request.top_logprobs) return 0;
  return (request.ignore_eos ? std::max(request.max_tokens.value_or(0), 0) : 0) +
         (request.score_all_tokens ? std::ssize(reply.prompt_ids) : 0);
}

}  // namespace

ReplyBuilder::ReplyBuilder(const Tokenizer& tokenizer, const Request& request, Reply& reply, EventHandler on_event,
                           const MemoryAccount& account)
    : memory_(meter_for(request, account)),
      scores_counted_(certain_scores(request, reply)),
      tokenizer_(tokenizer),
      reply_(reply),
      parser_(tokenizer, reply.prompt_ids, has_tools(request)),
      stops_(uses_stop_strings(request) ? request.stop : std::vector<std::string>()),
      on_event_(std::move(on_event)),
      on_call_delta_(request.on_call_delta),
      scores_all_(request.score_all_tokens) {
  memory_.add(scores_counted_ * score_bytes(request.top_logprobs.value_or(0)));
}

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
  if (--scores_counted_ < 0) memory_.add(score_bytes(logprobs.top.size()));
  logprobs.top.shrink_to_fit();
  emit(TokenScored{reply_.logprobs.emplace_back(std::move(logprobs))});
}

void ReplyBuilder::add(ReplyPart part) {
  // Each string grows by copying, and the parser keeps a call both as it was written and as JSON.
  memory_.add(2 * (part.reasoning.size() + part.text.size()) +
              6 * (part.call_name.size() + part.call_arguments.size()) + (part.call ? 2 * sizeof(ToolCall) : 0));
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
