#pragma once

#include "server/dialects/dialects.h"

namespace gemlet::server {

// What OpenAI's completions and chat completions share: numbered choices in an envelope, and then the usage.
class ChoiceWriter : public Writer {
 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;  // The `object` of a response,
    std::string_view chunk;  // and of an event.
  };

  ChoiceWriter(Names names, const Field& body, const Model& model, Toolbox toolbox = {});

  HttpResponse whole() override;
  int prompt_index() const { return index_ / samples_; }

  void emit_choice(JsonText choice);

  // `last` ends the choice in a stream, and `whole` is all of it.
  void end_choice(const Reply& reply, JsonText last, JsonText whole);

 private:
  JsonText envelope(std::string_view kind, JsonText choices) const;
  JsonText& add_usage(JsonText& response) const;

  Names names_;
  std::string id_;
  std::string model_;
  int64_t created_ = unix_time();
  bool streams_usage_;
  int samples_;

  JsonText choices_ = array();
  int index_ = 0;
  Stats first_;
  int prompt_tokens_ = 0;  // Each prompt is counted once.
  int cached_tokens_ = 0;
  int generated_tokens_ = 0;
  int reasoning_tokens_ = 0;
};

}  // namespace gemlet::server
