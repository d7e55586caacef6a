#pragma once

#include <span>
#include <string>
#include <vector>

#include "gemlet/event.h"
#include "server/http.h"

namespace gemlet::server {

// Turns an answer into one dialect. It writes both forms, the server-sent events and the whole response, so that the
// two cannot disagree; the caller sends one of them.
class Writer {
 public:
  virtual ~Writer() = default;

  void take(const Event& event);
  virtual void end(const Reply& reply) = 0;  // Once for each answer that the request asked for.
  virtual HttpResponse finish() = 0;
  virtual void fail(const ApiError& error);  // Ends a stream that has begun.

  // The events since the last call.
  std::string take_events() { return std::exchange(events_, {}); }

  // Something that a client of this dialect reads and ignores.
  virtual std::string keep_alive() const { return ": keep-alive\n\n"; }

 protected:
  virtual void begin(int /*prompt_tokens*/) {}
  virtual void progress(const Progress& progress);
  virtual void reasoning(std::string_view /*delta*/) {}
  virtual void text(std::string_view delta) = 0;
  virtual void call(const ToolCall& /*call*/) {}

  void emit(const Json& data);
  void emit_named(std::string_view name, const Json& data);
  void emit(std::string_view type, Json data) { emit_named(type, data.add("type", type)); }
  void emit_done() { events_ += "data: [DONE]\n\n"; }

  // The tokens that were scored since the last call.
  std::vector<TokenLogprobs> take_scores() { return std::exchange(scores_, {}); }

 private:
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
