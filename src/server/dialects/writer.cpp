#include "server/dialects/writer.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>
#include <random>

namespace gemlet::server {
namespace {

constexpr uint64_t kBytesAroundScore = std::size(R"({"token":,"logprob":-1.2345678e-10,"bytes":[]},)") - 1;
constexpr uint64_t kBytesAroundAnswer = 1024;  // With its usage; and as many around a call.

uint64_t score_bytes(const TokenScore& score) {
  return kBytesAroundScore + quoted_bytes(score.bytes) + 4 * score.bytes.size();
}

JsonText score_json(const TokenScore& score) {
  JsonText bytes = array();
  for (const unsigned char byte : score.bytes) bytes.push(int{byte});
  return object({{"token", score.bytes}, {"logprob", logprob_of(score)}, {"bytes", bytes}});
}

}  // namespace

uint64_t Writer::expect(const Event& event) {
  if (std::holds_alternative<Accepted>(event))
    json_bytes_ = (is_streamed() ? 0 : json_bytes_) + kBytesAroundAnswer + repeated_bytes();
  if (const auto* delta = std::get_if<ReasoningDelta>(&event)) json_bytes_ += quoted_bytes(delta->text);
  if (const auto* delta = std::get_if<TextDelta>(&event)) json_bytes_ += quoted_bytes(delta->text);
  if (const auto* scored = std::get_if<TokenScored>(&event)) {
    json_bytes_ += kBytesAroundScore + score_bytes(scored->logprobs.chosen);
    for (const TokenScore& other : scored->logprobs.top) json_bytes_ += score_bytes(other);
  }
  return copies() * json_bytes_;
}

// The arguments are kept both as the model wrote them and as the client gets them.
uint64_t Writer::expect(const CallDelta& delta) {
  json_bytes_ += (delta.name.empty() ? 0 : kBytesAroundAnswer) + 2 * quoted_bytes(delta.arguments) +
                 quoted_bytes(delta.broken_text);
  return copies() * json_bytes_;
}

uint64_t Writer::least_bytes_for_scores(int64_t scores, int alternatives) const {
  return copies() * scores * (2 + alternatives) * kBytesAroundScore;
}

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

void Writer::emit(const JsonText& data) {
  if (form_ != Form::whole) events_.append("data: ").append(data.text()).append("\n\n");
}

void Writer::emit_line(const JsonText& data) {
  if (form_ != Form::whole) events_.append(data.text()).append("\n");
}

void Writer::emit_named(std::string_view name, const JsonText& data) {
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

std::string iso_time(int64_t unix_seconds) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(unix_seconds)));
}

double logprob_of(const TokenScore& score) {
  constexpr float kLeast = -9999;  // What OpenAI gives for a token that is all but impossible.
  return score.logprob > kLeast ? score.logprob : kLeast;
}

JsonText logprobs_json(std::span<const TokenLogprobs> scores) {
  JsonText list = array();
  for (const TokenLogprobs& score : scores) {
    JsonText top = array();
    for (const TokenScore& other : score.top) top.push(score_json(other));
    list.push(score_json(score.chosen).add("top_logprobs", top));
  }
  return list;
}

}  // namespace gemlet::server
