#pragma once

#include "gemlet/event.h"
#include "gemlet/request.h"
#include "text/reply_parser.h"
#include "text/stop_matcher.h"

namespace gemlet {

// Turns sampled tokens into a Reply, and into events on the way.
class ReplyBuilder {
 public:
  // `reply` must have its prompt_ids already, and outlive the builder. `request` need not.
  ReplyBuilder(const Tokenizer& tokenizer, const Request& request, Reply& reply, EventHandler on_event)
      : tokenizer_(tokenizer),
        reply_(reply),
        parser_(tokenizer, reply.prompt_ids),
        stops_(request.ignore_eos ? std::vector<std::string>() : request.stop),
        on_event_(std::move(on_event)) {}

  ReplyBuilder(const Tokenizer& tokenizer, Reply& reply, std::vector<std::string> stops, const EventHandler& on_event)
      : tokenizer_(tokenizer),
        reply_(reply),
        parser_(tokenizer, reply.prompt_ids),
        stops_(std::move(stops)),
        on_event_(on_event) {}

  // Returns false once a stop string has come.
  bool push(int32_t id, std::optional<TokenLogprobs> = {}) {
    if (id < tokenizer_.size()) add(parser_.push(id));  // A table of embeddings may be padded past the last piece.
    return !stops_.stopped();
  }

  void finish() {
    add(parser_.finish());
    emit<TextDelta>(stops_.finish(), reply_.text);
  }

 private:
  void add(const ReplyPart& part) {
    emit<ReasoningDelta>(part.reasoning, reply_.reasoning);
    emit<TextDelta>(stops_.push(part.text), reply_.text);
  }

  template <class Delta>
  void emit(const std::string& text, std::string& whole) {
    whole += text;
    if (on_event_ && !text.empty()) on_event_(Delta{text});
  }

  const Tokenizer& tokenizer_;
  Reply& reply_;
  ReplyParser parser_;
  StopMatcher stops_;
  EventHandler on_event_;
};

}  // namespace gemlet
