#include "server/dialects/choice_writer.h"

#include "server/dialects/options.h"

namespace gemlet::server {
namespace {

// Typed clients reject a reason that OpenAI does not have, so a loop is an answer cut short, with a note beside it.
JsonText& add_finish_reason(JsonText& choice, FinishReason reason) {
  if (reason == FinishReason::repetition) choice.add("native_finish_reason", "repetition");
  return choice.add("finish_reason", reason == FinishReason::stop         ? "stop"
                                     : reason == FinishReason::tool_calls ? "tool_calls"
                                                                          : "length");
}

JsonText stats_json(const Stats& stats) {
  JsonText json = object({{"device", stats.device},
                          {"prefill_tps", stats.prefill_tps},
                          {"decode_tps", stats.decode_tps},
                          {"peak_rss_bytes", stats.peak_rss_bytes},
                          {"kv_bytes", stats.kv_bytes}});
  if (stats.drafted) json.add("drafted", stats.drafted).add("accepted", stats.accepted);
  if (stats.disk_read_bytes) {
    json.add("disk_read_bytes", stats.disk_read_bytes).add("expert_hit_rate", stats.expert_hit_rate);
  }
  return json;
}

}  // namespace

ChoiceWriter::ChoiceWriter(Names names, const Field& body, const Model& model, Toolbox toolbox)
    : Writer(std::move(toolbox)),
      names_(names),
      id_(new_id(names.id_prefix)),
      model_(model.name),
      streams_usage_(body["stream_options"]["include_usage"].flag()),
      samples_(read_samples(body)) {}

JsonText ChoiceWriter::envelope(std::string_view kind, JsonText choices) const {
  return object(
      {{"id", id_}, {"object", kind}, {"created", created_}, {"model", model_}, {"choices", std::move(choices)}});
}

void ChoiceWriter::emit_choice(JsonText choice) {
  emit(envelope(names_.chunk, array({choice.add("index", index_).add("finish_reason", nullptr)})));
}

void ChoiceWriter::end_choice(const Reply& reply, JsonText last, JsonText whole) {
  emit(envelope(names_.chunk, array({add_finish_reason(last, reply.finish_reason).add("index", index_)})));
  if (!is_streamed()) choices_.push(add_finish_reason(whole, reply.finish_reason).add("index", index_));
  if (index_ % samples_ == 0) {
    prompt_tokens_ += reply.stats.prompt_tokens;
    cached_tokens_ += reply.stats.cached_tokens;
  }
  if (index_++ == 0) first_ = reply.stats;
  generated_tokens_ += reply.stats.generated_tokens;
  reasoning_tokens_ += reply.reasoning_tokens;
}

JsonText& ChoiceWriter::add_usage(JsonText& response) const {
  response.add("usage", object({{"prompt_tokens", prompt_tokens_},
                                {"completion_tokens", generated_tokens_},
                                {"total_tokens", prompt_tokens_ + generated_tokens_},
                                {"prompt_tokens_details", object({{"cached_tokens", cached_tokens_}})},
                                {"completion_tokens_details", object({{"reasoning_tokens", reasoning_tokens_}})}}));
  return response.add("stats", stats_json(first_));
}

HttpResponse ChoiceWriter::whole() {
  JsonText last = envelope(names_.chunk, array());
  if (streams_usage_) emit(add_usage(last));
  emit_done();
  JsonText response = envelope(names_.whole, std::move(choices_));
  return json_response(std::move(add_usage(response)));
}

}  // namespace gemlet::server
