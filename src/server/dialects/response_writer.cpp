#include "server/dialects/response_writer.h"

#include <fmt/format.h>

#include "base/prompt_bytes.h"

namespace gemlet::server {
namespace {

// How an item that holds one streamed text is spelt.
struct TextKind {
  std::string_view id_prefix;
  std::string_view part_type;
  std::string_view part_event;  // Takes ".added" and ".done".
  std::string_view text_event;  // Takes ".delta" and ".done".
  std::string_view index_key;
};
constexpr TextKind kAnswer{"msg_", "output_text", "content_part", "output_text", "content_index"};
constexpr TextKind kReasoning{"rs_", "reasoning_text", "content_part", "reasoning_text", "content_index"};
constexpr TextKind kSummary{"rs_", "summary_text", "reasoning_summary_part", "reasoning_summary_text", "summary_index"};

JsonText usage_json(const Reply& reply) {
  const Stats& stats = reply.stats;
  return object({{"input_tokens", stats.prompt_tokens},
                 {"input_tokens_details", object({{"cached_tokens", stats.cached_tokens}, {"cache_write_tokens", 0}})},
                 {"output_tokens", stats.generated_tokens},
                 {"output_tokens_details", object({{"reasoning_tokens", reply.reasoning_tokens}})},
                 {"total_tokens", stats.prompt_tokens + stats.generated_tokens}});
}

class ResponseWriter : public Writer {
 public:
  ResponseWriter(ResponsePlan plan, Toolbox toolbox)
      : Writer(std::move(toolbox)), plan_(std::move(plan)), is_stored_(!plan_.history.empty()) {}

  uint64_t request_bytes() const override {
    return Writer::request_bytes() + plan_.settings.text().size() + held_bytes(plan_.history);
  }

  void end(const Reply& reply) override {
    const bool looped = reply.finish_reason == FinishReason::repetition;
    const bool cut_short = looped || reply.finish_reason == FinishReason::length;
    const std::string_view status = cut_short ? "incomplete" : "completed";
    if (open_ == nullptr && items_.empty()) open(kAnswer);
    close(status);
    const JsonText details = cut_short ? object({{"reason", looped ? "repetition" : "max_output_tokens"}}) : JsonText();
    whole_ = response(status, usage_json(reply), details);
    if (plan_.store != nullptr) {
      turn_.reasoning = reply.reasoning;
      if (is_stored_) plan_.history.push_back(std::move(turn_));
      is_stored_ = plan_.store->put({id_, std::move(plan_.history), whole_}, std::move(stored_items_));
      whole_ = response(status, usage_json(reply), details);
    }
    emit_event(status, object({{"response", whole_}}));
    close_stream();
  }

 private:
  // The text is kept as a part, an item and a turn, and is stored twice. A stream ends with four events that repeat it.
  uint64_t copies() const override { return is_streamed() ? 14 : 10; }
  uint64_t repeated_bytes() const override { return plan_.settings.text().size(); }

  HttpResponse whole() override { return json_response(std::move(whole_)); }

  void emit_error(const ApiError& error) override {
    is_stored_ = false;
    const JsonText cause =
        object({{"code", error.status < 500 ? "invalid_prompt" : "server_error"}, {"message", error.what()}});
    emit_event("failed", object({{"response", response("failed", nullptr, nullptr, cause)}}));
  }

  void begin(int /*prompt_tokens*/) override {
    emit_event("created", object({{"response", response("in_progress")}}));
    ping();
  }

  // Codex gives up on a stream that has had no event for five minutes, and comments do not count. So this stream has
  // none, and any silence is broken with an event.
  void ping() override { emit_event("in_progress", object({{"response", response("in_progress")}})); }
  void progress(const Progress& /*progress*/) override {}

  void reasoning(std::string_view delta) override { append(plan_.reasoning_as_summary ? kSummary : kReasoning, delta); }

  void text(std::string_view delta) override {
    turn_.content += delta;
    append(kAnswer, delta);
  }

  void begin_call(const OpenCall& call) override {
    close("completed");
    const CallItem* item = call.tool.item;
    item_id_ = new_id(item ? item->id_prefix : call.tool.free_form ? "ctc_" : "fc_");
    call_id_ = new_id("call_");
    if (item == nullptr) add_item(call_item(call, "in_progress"));
  }

  void extend_call(const OpenCall& call, std::string_view input) override {
    if (call.tool.item == nullptr) emit_event(call_event(call, "delta"), in_item().add("delta", input));
  }

  // An item of a type of its own holds the arguments as an object, so it comes whole, or else as text.
  void end_call(const OpenCall& call) override {
    const bool is_whole = call.broken_text.empty();
    if (call.tool.item != nullptr) {
      if (!is_whole) return text(call.broken_text);
      add_item(call_item(call, "in_progress"));
    } else {
      emit_event(call_event(call, "done"), in_item().add("name", call.tool.name).add(input_key(call), call.input));
    }
    finish_item(call_item(call, is_whole ? "completed" : "incomplete"));
    turn_.tool_calls.push_back({call_id_, call.made.name, call.made.arguments});
  }

  static std::string_view call_type(const OpenCall& call) {
    return call.tool.free_form ? "custom_tool_call" : "function_call";
  }
  static std::string_view input_key(const OpenCall& call) { return call.tool.free_form ? "input" : "arguments"; }

  static std::string call_event(const OpenCall& call, std::string_view step) {
    return fmt::format("{}_{}.{}", call_type(call), input_key(call), step);
  }

  JsonText call_item(const OpenCall& call, std::string_view status) const {
    JsonText json = object({{"id", item_id_}, {"call_id", call_id_}, {"status", status}});
    if (const CallItem* item = call.tool.item) {
      const JsonText arguments = JsonText::verbatim(call.input);
      if (!item->fixed_member.empty()) json.add(item->fixed_member, JsonText::verbatim(std::string(item->fixed_json)));
      return json.add("type", item->type).add(item->member, item->is_list ? array({arguments}) : arguments);
    }
    if (!call.tool.space.empty()) json.add("namespace", call.tool.space);
    return json.add("type", call_type(call)).add("name", call.tool.name).add(input_key(call), call.input);
  }

  void open(const TextKind& kind) {
    close("completed");
    open_ = &kind;
    item_id_ = new_id(kind.id_prefix);
    text_.clear();
    scores_.clear();
    add_item(text_item("in_progress", array()));
    emit_event(fmt::format("{}.added", kind.part_event), in_part().add("part", part()));
  }

  void append(const TextKind& kind, std::string_view delta) {
    if (open_ != &kind) open(kind);
    text_ += delta;
    JsonText event = in_part().add("delta", delta);
    if (open_ == &kAnswer) event.add("logprobs", logprobs_json(keep_scores()));
    emit_event(fmt::format("{}.delta", kind.text_event), event);
  }

  void close(std::string_view status) {
    if (open_ == nullptr) return;
    JsonText event = in_part().add("text", text_);
    if (open_ == &kAnswer) {
      keep_scores();
      event.add("logprobs", logprobs_json(scores_));
    }
    emit_event(fmt::format("{}.done", open_->text_event), event);
    emit_event(fmt::format("{}.done", open_->part_event), in_part().add("part", part()));
    finish_item(text_item(status, array({part()})));
    open_ = nullptr;
  }

  std::vector<TokenLogprobs> keep_scores() {
    std::vector<TokenLogprobs> latest = take_scores();
    scores_.insert(scores_.end(), latest.begin(), latest.end());
    return latest;
  }

  JsonText part() const {
    JsonText json = object({{"type", open_->part_type}, {"text", text_}});
    return open_ == &kAnswer ? json.add("annotations", array()).add("logprobs", logprobs_json(scores_)) : json;
  }

  JsonText text_item(std::string_view status, const JsonText& parts) const {
    JsonText item =
        object({{"id", item_id_}, {"type", open_ == &kAnswer ? "message" : "reasoning"}, {"status", status}});
    if (open_ == &kSummary) return item.add("summary", parts);
    return (open_ == &kAnswer ? item.add("role", "assistant") : item.add("summary", array())).add("content", parts);
  }

  void add_item(const JsonText& item) {
    emit_event("output_item.added", object({{"output_index", index_}, {"item", item}}));
  }

  void finish_item(const JsonText& item) {
    emit_event("output_item.done", object({{"output_index", index_++}, {"item", item}}));
    items_.push(item);
    if (plan_.store != nullptr) stored_items_.push_back({item_id_, id_, item});
  }

  JsonText in_item() const { return object({{"item_id", item_id_}, {"output_index", index_}}); }
  JsonText in_part() const { return in_item().add(open_->index_key, 0); }

  void emit_event(std::string_view name, JsonText data) {
    emit(fmt::format("response.{}", name), data.add("sequence_number", sequence_++));
  }

  JsonText response(std::string_view status, const JsonText& usage = {}, const JsonText& details = {},
                    const JsonText& error = {}) const {
    JsonText json = plan_.settings;
    json.add("id", id_).add("status", status).add("output", items_).add("usage", usage).add("store", is_stored_);
    return json.add("incomplete_details", details).add("error", error);
  }

  ResponsePlan plan_;
  std::string id_ = new_id("resp_");
  int sequence_ = 0;
  bool is_stored_;            // As far as can be told yet.
  JsonText items_ = array();  // Those that are done.
  std::vector<StoredItem> stored_items_;
  Message turn_{Role::assistant};
  JsonText whole_;

  // The item being written.
  int index_ = 0;
  std::string item_id_;
  std::string call_id_;
  const TextKind* open_ = nullptr;
  std::string text_;
  std::vector<TokenLogprobs> scores_;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(ResponsePlan plan, Toolbox toolbox) {
  return std::make_unique<ResponseWriter>(std::move(plan), std::move(toolbox));
}

}  // namespace gemlet::server
