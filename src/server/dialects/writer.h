#pragma once

#include <span>
#include <string>
#include <vector>

#include "gemlet/event.h"
#include "server/dialects/toolbox.h"
#include "server/http.h"

namespace gemlet::server {

// The call that the model is writing.
struct OpenCall {
  ClientName tool;
  ToolCall made;            // As the model has it.
  std::string input;        // As the client does: the text for a free-form tool, or else the arguments.
  std::string broken_text;  // All that was written, if it was cut off or is malformed.
};

// Turns an answer into one dialect. The same code writes both forms, the server-sent events and the whole response, so
// that the two cannot disagree.
class Writer {
 public:
  enum class Form { both, stream, whole };

  explicit Writer(Toolbox toolbox = {}) : toolbox_(std::move(toolbox)) {}
  virtual ~Writer() = default;

  // By default it writes both. The other form is then left out where that saves memory.
  void write_only(Form form) { form_ = form; }

  virtual std::string_view stream_type() const { return "text/event-stream; charset=utf-8"; }

  // The memory that it holds of the request.
  virtual uint64_t request_bytes() const { return toolbox_.bytes(); }

  // The most memory that it takes beyond that, from now to its end, if it is given this and then nothing more. Call it
  // before each `take`. It touches nothing that `keep_alive` does.
  uint64_t expect(const Event& event);
  uint64_t expect(const CallDelta& delta);

  // The least that so many scores with so many alternatives each would come to take.
  uint64_t least_bytes_for_scores(int64_t scores, int alternatives) const;

  void take(const Event& event);
  void take(const CallDelta& delta);
  virtual void end(const Reply& reply) = 0;  // Once for each answer that the request asked for.
  HttpResponse finish();
  void fail(const ApiError& error);  // Ends a stream that has begun.

  // The events since the last call.
  std::string take_events() { return std::exchange(events_, {}); }

  // Emits something that a client of this dialect reads and ignores, unless the stream has ended.
  void keep_alive();

 protected:
  // How many times it may hold the answer as JSON at once, and what each answer repeats of the request.
  virtual uint64_t copies() const { return 4; }
  virtual uint64_t repeated_bytes() const { return 0; }
  bool is_streamed() const { return form_ == Form::stream; }

  virtual HttpResponse whole() = 0;
  virtual void emit_error(const ApiError& error);
  virtual void begin(int /*prompt_tokens*/) {}
  virtual void progress(const Progress& progress);
  virtual void reasoning(std::string_view /*delta*/) {}
  virtual void text(std::string_view delta) = 0;
  virtual void begin_call(const OpenCall& /*call*/) {}
  virtual void extend_call(const OpenCall& /*call*/, std::string_view /*input*/) {}
  virtual void end_call(const OpenCall& /*call*/) {}
  virtual void ping() { events_ += ": keep-alive\n\n"; }

  void emit(const JsonText& data);
  void emit_named(std::string_view name, const JsonText& data);
  void emit(std::string_view type, JsonText data) { emit_named(type, data.add("type", type)); }
  void emit_line(const JsonText& data);  // In place of an event.
  void emit_done() { events_ += "data: [DONE]\n\n"; }
  void close_stream() { is_open_ = false; }  // After the last event.

  // The tokens that were scored since the last call.
  std::vector<TokenLogprobs> take_scores() { return std::exchange(scores_, {}); }

 private:
  std::string take_free_form_text();

  Toolbox toolbox_;
  Form form_ = Form::both;
  uint64_t json_bytes_ = 0;  // Of the answers that it holds.
  bool is_open_ = false;
  OpenCall call_;
  size_t arguments_read_ = 0;  // Of a free-form call.
  std::string events_;
  std::vector<TokenLogprobs> scores_;
};

// Whether the event is a piece of the answer or its reasoning.
bool is_output(const Event& event);

// The prefix, and then 96 random bits.
std::string new_id(std::string_view prefix);

int64_t unix_time();
std::string iso_time(int64_t unix_seconds);  // As RFC 3339 has it, in UTC.

inline HttpResponse json_response(JsonText body) { return {.body = std::move(body).text()}; }

// A log-probability of minus infinity has no form in JSON.
double logprob_of(const TokenScore& score);

// As OpenAI's chat, responses and transcriptions give them.
JsonText logprobs_json(std::span<const TokenLogprobs> scores);

}  // namespace gemlet::server
