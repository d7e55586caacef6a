#include "server/dialects/message_writer.h"

#include "base/utf8.h"
#include "server/encodings.h"

namespace gemlet::server {
namespace {

constexpr std::string_view kSignaturePrefix = "gemlet00";  // Whole groups of base64, as a signature is expected to be.
constexpr std::string_view kText = "text";
constexpr std::string_view kThinking = "thinking";

// Here `input_tokens` leaves out those that were cached.
JsonText usage_json(const Stats& stats, int reasoning_tokens) {
  return object({{"input_tokens", stats.prompt_tokens - stats.cached_tokens},
                 {"cache_read_input_tokens", stats.cached_tokens},
                 {"cache_creation_input_tokens", 0},
                 {"output_tokens", stats.generated_tokens},
                 {"output_tokens_details", object({{"thinking_tokens", reasoning_tokens}})}});
}

class MessageWriter : public Writer {
 public:
  MessageWriter(MessagePlan plan, Toolbox toolbox) : Writer(std::move(toolbox)), plan_(std::move(plan)) {}

  void end(const Reply& reply) override {
    close();
    const JsonText stop =
        object({{"stop_reason", stop_reason(reply)}, {"stop_sequence", text_or_null(reply.stop_text)}});
    const JsonText usage = usage_json(reply.stats, reply.reasoning_tokens);
    emit("message_delta", object({{"delta", stop}, {"usage", usage}}));
    emit("message_stop", object());
    close_stream();
    whole_ = message(stop, usage);
  }

 private:
  HttpResponse whole() override { return json_response(whole_); }
  void emit_error(const ApiError& error) override { emit_named("error", error.to_json(Vendor::anthropic)); }
  void ping() override { emit("ping", object()); }

  void begin(int prompt_tokens) override {
    const JsonText no_stop = object({{"stop_reason", nullptr}, {"stop_sequence", nullptr}});
    emit("message_start", object({{"message", message(no_stop, usage_json({.prompt_tokens = prompt_tokens}, 0))}}));
  }

  void progress(const Progress& /*progress*/) override { ping(); }
  void reasoning(std::string_view delta) override { append(kThinking, delta); }
  void text(std::string_view delta) override { append(kText, delta); }

  void begin_call(const OpenCall& call) override {
    close();
    call_head_ = object({{"type", "tool_use"}, {"id", new_id("toolu_")}, {"name", call.tool.name}});
    if (!call.tool.space.empty()) call_head_.add("toolset_name", call.tool.space);
    start_block(JsonText(call_head_).add("input", object()));
  }

  void extend_call(const OpenCall& /*call*/, std::string_view input) override {
    emit_delta("input_json_delta", "partial_json", input);
  }

  // A whole message has no place for half an object. A part of the arguments might be run as if it were all of them, so
  // there a call that was cut off is text.
  void end_call(const OpenCall& call) override {
    stop_block(call.broken_text.empty() ? call_head_.add("input", JsonText::verbatim(call.made.arguments))
                                        : object({{"type", kText}, {kText, call.broken_text}}));
  }

  void append(std::string_view type, std::string_view delta) {
    if (open_ != type) {
      close();
      open_ = type;
      start_block(text_block(""));
    }
    text_ += delta;
    if (!is_hidden()) emit_delta(std::string(type) + "_delta", type, delta);
  }

  void close() {
    if (open_.empty()) return;
    const std::string signature = std::string(kSignaturePrefix) + (is_hidden() ? encode_base64(text_) : "");
    if (open_ == kThinking) emit_delta("signature_delta", "signature", signature);
    stop_block(text_block(signature));
    open_ = {};
    text_.clear();
  }

  bool is_hidden() const { return open_ == kThinking && plan_.hide_thinking; }

  JsonText text_block(std::string_view signature) const {
    JsonText block = object({{"type", open_}, {open_, is_hidden() ? "" : text_}});
    return open_ == kThinking ? block.add("signature", signature) : block;
  }

  void start_block(const JsonText& block) {
    emit("content_block_start", object({{"index", index_}, {"content_block", block}}));
  }

  void emit_delta(std::string_view type, std::string_view key, std::string_view value) {
    emit("content_block_delta", object({{"index", index_}, {"delta", object({{"type", type}, {key, value}})}}));
  }

  void stop_block(const JsonText& block) {
    emit("content_block_stop", object({{"index", index_++}}));
    blocks_.push(block);
  }

  std::string_view stop_reason(const Reply& reply) const {
    switch (reply.finish_reason) {
      case FinishReason::stop: return reply.stop_text.empty() ? "end_turn" : "stop_sequence";
      case FinishReason::tool_calls: return "tool_use";
      case FinishReason::repetition: return "schema_enforcement_failed";
      default: return reply.stats.generated_tokens == plan_.max_tokens ? "max_tokens" : "model_context_window_exceeded";
    }
  }

  JsonText message(JsonText stop, const JsonText& usage) const {
    stop.add("id", id_).add("type", "message").add("role", "assistant").add("model", plan_.model);
    return stop.add("content", blocks_).add("usage", usage);
  }

  MessagePlan plan_;
  std::string id_ = new_id("msg_");
  JsonText blocks_ = array();  // Those that are done.
  JsonText whole_;

  // The block being written.
  int index_ = 0;
  std::string_view open_;
  std::string text_;
  JsonText call_head_;
};

}  // namespace

std::unique_ptr<Writer> make_message_writer(MessagePlan plan, Toolbox toolbox) {
  return std::make_unique<MessageWriter>(std::move(plan), std::move(toolbox));
}

std::string thinking_of(const std::string& shown, std::string_view signature) {
  if (!shown.empty() || !signature.starts_with(kSignaturePrefix)) return shown;
  return repair_utf8(decode_base64(signature.substr(kSignaturePrefix.size())).value_or(""));
}

}  // namespace gemlet::server
