// Ollama's answers. A stream has one JSON object on each line, and the last is `done` and has the counts.
#include "server/dialects/ollama_writer.h"

namespace gemlet::server {
namespace {

// A piece of an answer, or all of it.
struct OllamaPiece {
  std::string_view text;
  std::string_view thinking;
  JsonText calls = array();
  std::span<const TokenLogprobs> scores;
};

JsonText ollama_json(OllamaRoute route, const std::string& model, const OllamaPiece& piece, bool is_done) {
  JsonText json = object({{"model", model}, {"created_at", iso_time(unix_time())}});
  JsonText message = object({{"role", "assistant"}, {"content", route == OllamaRoute::chat ? piece.text : ""}});
  if (!piece.thinking.empty()) (route == OllamaRoute::chat ? message : json).add("thinking", piece.thinking);
  if (!piece.calls.empty()) message.add("tool_calls", piece.calls);
  route == OllamaRoute::chat ? json.add("message", message) : json.add("response", piece.text);
  if (!piece.scores.empty()) json.add("logprobs", logprobs_json(piece.scores));
  return json.add("done", is_done);
}

class OllamaWriter : public Writer {
 public:
  OllamaWriter(OllamaRoute route, std::string model, Toolbox toolbox)
      : Writer(std::move(toolbox)), route_(route), model_(std::move(model)) {}

  std::string_view stream_type() const override { return "application/x-ndjson"; }

  void end(const Reply& reply) override {
    note_output();
    const std::vector<TokenLogprobs> scores = take_scores();
    emit_line(last_json({.scores = scores}, reply));
    close_stream();
    if (is_streamed()) return;
    const std::string text = reply.text + broken_calls_;
    whole_ = last_json({text, reply.reasoning, std::move(calls_), reply.logprobs}, reply);
  }

 private:
  HttpResponse whole() override { return json_response(std::move(whole_)); }
  void emit_error(const ApiError& error) override { emit_line(error.to_json(Vendor::ollama)); }
  void begin(int /*prompt_tokens*/) override { accepted_ = Clock::now(); }

  // The format has no comments, and its clients parse every line.
  void progress(const Progress& /*progress*/) override {}
  void ping() override { emit_piece({}); }

  void reasoning(std::string_view delta) override {
    note_output();
    emit_piece({.thinking = delta});
  }

  void text(std::string_view delta) override {
    note_output();
    const std::vector<TokenLogprobs> scores = take_scores();
    emit_piece({.text = delta, .scores = scores});
  }

  void begin_call(const OpenCall& /*call*/) override { note_output(); }

  // Arguments are an object here, so a call comes whole, and one that was cut off is text.
  void end_call(const OpenCall& call) override {
    if (!call.broken_text.empty()) {
      broken_calls_ += call.broken_text;
      return text(call.broken_text);
    }
    const JsonText function = object(
        {{"index", call_count_++}, {"name", call.tool.name}, {"arguments", JsonText::verbatim(call.made.arguments)}});
    const JsonText made = object({{"id", new_id("call_")}, {"function", function}});
    calls_.push(made);
    emit_piece({.calls = array({made})});
  }

  void note_output() { first_output_ = first_output_.value_or(Clock::now()); }
  void emit_piece(const OllamaPiece& piece) { emit_line(ollama_json(route_, model_, piece, /*is_done=*/false)); }

  JsonText last_json(const OllamaPiece& piece, const Reply& reply) const {
    const Clock::time_point now = Clock::now();
    const Clock::time_point first = first_output_.value_or(now);
    const bool has_stopped =
        reply.finish_reason == FinishReason::stop || reply.finish_reason == FinishReason::tool_calls;
    return ollama_json(route_, model_, piece, /*is_done=*/true)
        .add("done_reason", has_stopped ? "stop" : "length")
        .add("total_duration", nanoseconds(now - start_))
        .add("load_duration", nanoseconds(accepted_ - start_))
        .add("prompt_eval_count", reply.stats.prompt_tokens)
        .add("prompt_eval_duration", nanoseconds(first - accepted_))
        .add("eval_count", reply.stats.generated_tokens)
        .add("eval_duration", nanoseconds(now - first));
  }

  OllamaRoute route_;
  std::string model_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point accepted_ = start_;
  std::optional<Clock::time_point> first_output_;
  JsonText calls_ = array();
  int call_count_ = 0;
  std::string broken_calls_;
  JsonText whole_;
};

}  // namespace

std::unique_ptr<Writer> make_ollama_writer(OllamaRoute route, std::string model, Toolbox toolbox) {
  return std::make_unique<OllamaWriter>(route, std::move(model), std::move(toolbox));
}

JsonText empty_ollama_answer(OllamaRoute route, const std::string& model, std::string_view done_reason) {
  return ollama_json(route, model, {}, /*is_done=*/true).add("done_reason", done_reason);
}

}  // namespace gemlet::server
