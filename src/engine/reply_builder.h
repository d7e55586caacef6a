#pragma once

#include <optional>

#include "base/memory_meter.h"
#include "gemlet/event.h"
#include "gemlet/request.h"
#include "text/reply_parser.h"
#include "text/stop_matcher.h"

namespace gemlet {

// Turns sampled tokens into a Reply, and into events on the way. Stop strings apply to the text, not to reasoning,
// calls or an answer under a schema, which they would leave broken.
class ReplyBuilder {
 public:
  // `reply` must have its prompt_ids already, and outlive the builder. `request` need not. While the builder lives,
  // `account` holds the reply's text and scores, so any call may wait for memory, or throw as Reservation::resize does.
  ReplyBuilder(const Tokenizer& tokenizer, const Request& request, Reply& reply, EventHandler on_event,
               const MemoryAccount& account = {});

  // Returns false once a stop string has come.
  bool push(int32_t id, std::optional<TokenLogprobs> logprobs = {});
  void finish();

  // Reports a token, whether or not it is part of the text.
  void add_score(TokenLogprobs logprobs);

  // Whether a call that the request was following came to nothing.
  bool has_broken_call() const { return has_broken_call_; }

 private:
  void add(ReplyPart part);

  void follow_call(ReplyPart& part);
  void add_text(const std::string& text);
  void emit(const Event& event) const;

  MemoryMeter memory_;
  int64_t scores_counted_ = 0;  // Ahead of their coming.
  const Tokenizer& tokenizer_;
  Reply& reply_;
  ReplyParser parser_;
  StopMatcher stops_;
  EventHandler on_event_;
  decltype(Request::on_call_delta) on_call_delta_;
  bool scores_all_;
  bool has_broken_call_ = false;
};

}  // namespace gemlet
