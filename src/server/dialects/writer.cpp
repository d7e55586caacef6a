#include "server/dialects/writer.h"

#include <fmt/format.h>

#include <ctime>
#include <random>

namespace gemlet::server {
namespace {

Json score_json(const TokenScore& score) {
  Json bytes = array();
  for (const unsigned char byte : score.bytes) bytes.push(int{byte});
  return object({{"token", score.bytes}, {"logprob", logprob_of(score)}, {"bytes", bytes}});
}

}  // namespace

void Writer::take(const Event& event) {
  if (const auto* accepted = std::get_if<Accepted>(&event)) {
    is_open_ = true;
    begin(accepted->prompt_tokens);
  }
  if (const auto* read = std::get_if<Progress>(&event)) progress(*read);
  if (const auto* delta = std::get_if<ReasoningDelta>(&event)) reasoning(delta->text);
  if (const auto* delta = std::get_if<TextDelta>(&event)) text(delta->text);
  if (std::holds_alternative<ToolCalled>(event)) end_call(call_);
  if (const auto* scored = std::get_if<TokenScored>(&event)) scores_.push_back(scored->logprobs);
}

void Writer::take(const CallDelta& delta) {
  if (!delta.name.empty()) {
    call_ = {toolbox_.for_client(std::string(delta.name)), {.name = std::string(delta.name)}};
    arguments_read_ = fmt::format(R"({{"{}":")", kFreeFormKey).size();
    begin_call(call_);
  }
  call_.made.arguments += delta.arguments;
  const std::string input = call_.tool.free_form ? take_free_form_text() : std::string(delta.arguments);
  call_.input += input;
  if (!input.empty()) extend_call(call_, input);
  call_.broken_text = delta.broken_text;
  if (!call_.broken_text.empty()) end_call(call_);
}

// The arguments are held to a schema of one string, so they are its opening, its text and its end.
std::string Writer::take_free_form_text() {
  const std::string& json = call_.made.arguments;
  const size_t start = arguments_read_;
  while (arguments_read_ < json.size() && json[arguments_read_] != '"') {
    arguments_read_ += json[arguments_read_] == '\\' ? 2 : 1;
  }
  return arguments_read_ > start ? parse_json('"' + json.substr(start, arguments_read_ - start) + '"').text : "";
}

HttpResponse Writer::finish() {
  close_stream();
  return whole();
}

void Writer::fail(const ApiError& error) {
  close_stream();
  emit_error(error);
}

void Writer::keep_alive() {
  if (is_open_) ping();
}

void Writer::emit_error(const ApiError& error) { emit(error.to_json(Vendor::openai)); }

void Writer::progress(const Progress& progress) {
  events_ += fmt::format(": progress {}/{}\n\n", progress.done, progress.total);
}

void Writer::emit(const Json& data) { events_ += "data: " + data.text() + "\n\n"; }

void Writer::emit_named(std::string_view name, const Json& data) {
  events_ += fmt::format("event: {}\n", name);
  emit(data);
}

bool is_output(const Event& event) {
  return std::holds_alternative<TextDelta>(event) || std::holds_alternative<ReasoningDelta>(event);
}

std::string new_id(std::string_view prefix) {
  thread_local std::random_device source;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, source(), source(), source());
}

int64_t unix_time() { return std::time(nullptr); }

double logprob_of(const TokenScore& score) {
  constexpr float kLeast = -9999;  // What OpenAI gives for a token that is all but impossible.
  return score.logprob > kLeast ? score.logprob : kLeast;
}

Json logprobs_json(std::span<const TokenLogprobs> scores) {
  Json list = array();
  for (const TokenLogprobs& score : scores) {
    Json top = array();
    for (const TokenScore& other : score.top) top.push(score_json(other));
    list.push(score_json(score.chosen).add("top_logprobs", top));
  }
  return list;
}

}  // namespace gemlet::server
