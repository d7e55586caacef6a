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

// Turns an answer into one dialect. It writes both forms, the server-sent events and the whole response, so that the
// two cannot disagree; the caller sends one of them.
class Writer {
 public:
  explicit Writer(Toolbox toolbox = {}) : toolbox_(std::move(toolbox)) {}
  virtual ~Writer() = default;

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

  void emit(const Json& data);
  void emit_named(std::string_view name, const Json& data);
  void emit(std::string_view type, Json data) { emit_named(type, data.add("type", type)); }
  void emit_done() { events_ += "data: [DONE]\n\n"; }
  void close_stream() { is_open_ = false; }  // After the last event.

  // The tokens that were scored since the last call.
  std::vector<TokenLogprobs> take_scores() { return std::exchange(scores_, {}); }

 private:
  std::string take_free_form_text();

  Toolbox toolbox_;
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

inline HttpResponse json_response(const Json& body) { return {.body = body.text()}; }

// A log-probability of minus infinity has no form in JSON.
double logprob_of(const TokenScore& score);

// As OpenAI's chat, responses and transcriptions give them.
Json logprobs_json(std::span<const TokenLogprobs> scores);

}  // namespace gemlet::server
