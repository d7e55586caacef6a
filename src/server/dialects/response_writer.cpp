#include "server/dialects/response_writer.h"

#include <fmt/core.h>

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

Json usage_json(const Reply& reply) {
  const Stats& stats = reply.stats;
  return object({{"input_tokens", stats.prompt_tokens},
                 {"input_tokens_details", object({{"cached_tokens", stats.cached_tokens}, {"cache_write_tokens", 0}})},
                 {"output_tokens", stats.generated_tokens},
                 {"output_tokens_details", object({{"reasoning_tokens", reply.reasoning_tokens}})},
                 {"total_tokens", stats.prompt_tokens + stats.generated_tokens}});
}

class ResponseWriter : public Writer {
 public:
  explicit ResponseWriter(ResponsePlan plan) : plan_(std::move(plan)) {}

  void end(const Reply& reply) override {
    const bool looped = reply.finish_reason == FinishReason::repetition;
    const bool cut_short = looped || reply.finish_reason == FinishReason::length;
    const std::string_view status = cut_short ? "incomplete" : "completed";
    if (open_ == nullptr && items_.empty()) open(kAnswer);
    close(status);
    const Json details = cut_short ? object({{"reason", looped ? "repetition" : "max_output_tokens"}}) : Json();
    whole_ = response(status, usage_json(reply), details);
    emit_event(status, object({{"response", whole_}}));

    if (plan_.store == nullptr) return;
    plan_.history.push_back({Role::assistant, reply.text, reply.reasoning, std::move(calls_)});
    plan_.store->put({id_, std::move(plan_.history), whole_});
  }

  HttpResponse finish() override { return json_response(whole_); }

  void fail(const ApiError& error) override {
    const Json cause = object({{"code", "server_error"}, {"message", error.what()}});
    emit_event("failed", object({{"response", response("failed", nullptr, nullptr, cause)}}));
  }

 private:
  void begin(int /*prompt_tokens*/) override {
    emit_event("created", object({{"response", response("in_progress")}}));
    emit_event("in_progress", object({{"response", response("in_progress")}}));
  }

  // Codex gives up on a stream that has had no event for five minutes, and comments do not count. The event repeats
  // the tools and instructions, so it is sent seldom.
  void progress(const Progress& progress) override {
    constexpr auto kInterval = std::chrono::seconds(30);
    if (Clock::now() < last_snapshot_ + kInterval) return Writer::progress(progress);
    last_snapshot_ = Clock::now();
    emit_event("in_progress", object({{"response", response("in_progress")}}));
  }

  void reasoning(std::string_view delta) override { append(plan_.reasoning_as_summary ? kSummary : kReasoning, delta); }
  void text(std::string_view delta) override { append(kAnswer, delta); }

  void call(const ToolCall& made) override {
    close("completed");
    const ClientCall call = plan_.toolbox.for_client(made);
    const std::string_view type = call.free_form ? "custom_tool_call" : "function_call";
    const std::string_view key = call.free_form ? "input" : "arguments";
    item_id_ = new_id(call.free_form ? "ctc_" : "fc_");
    calls_.push_back({new_id("call_"), made.name, made.arguments});

    Json head = object({{"id", item_id_}, {"type", type}, {"call_id", calls_.back().id}, {"name", call.name}});
    if (!call.space.empty()) head.add("namespace", call.space);
    add_item(Json(head).add(key, "").add("status", "in_progress"));
    emit_event(fmt::format("{}_{}.delta", type, key), in_item().add("delta", call.input));
    emit_event(fmt::format("{}_{}.done", type, key), in_item().add("name", call.name).add(key, call.input));
    finish_item(head.add(key, call.input).add("status", "completed"));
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
    Json event = in_part().add("delta", delta);
    if (open_ == &kAnswer) event.add("logprobs", logprobs_json(keep_scores()));
    emit_event(fmt::format("{}.delta", kind.text_event), event);
  }

  void close(std::string_view status) {
    if (open_ == nullptr) return;
    Json event = in_part().add("text", text_);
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

  Json part() const {
    Json json = object({{"type", open_->part_type}, {"text", text_}});
    return open_ == &kAnswer ? json.add("annotations", array()).add("logprobs", logprobs_json(scores_)) : json;
  }

  Json text_item(std::string_view status, const Json& parts) const {
    Json item = object({{"id", item_id_}, {"type", open_ == &kAnswer ? "message" : "reasoning"}, {"status", status}});
    if (open_ == &kSummary) return item.add("summary", parts);
    return (open_ == &kAnswer ? item.add("role", "assistant") : item.add("summary", array())).add("content", parts);
  }

  void add_item(const Json& item) {
    emit_event("output_item.added", object({{"output_index", index_}, {"item", item}}));
  }

  void finish_item(const Json& item) {
    emit_event("output_item.done", object({{"output_index", index_++}, {"item", item}}));
    items_.push(item);
  }

  Json in_item() const { return object({{"item_id", item_id_}, {"output_index", index_}}); }
  Json in_part() const { return in_item().add(open_->index_key, 0); }

  void emit_event(std::string_view name, Json data) {
    emit(fmt::format("response.{}", name), data.add("sequence_number", sequence_++));
  }

  Json response(std::string_view status, const Json& usage = {}, const Json& details = {},
                const Json& error = {}) const {
    Json json = plan_.settings;
    json.add("id", id_).add("status", status).add("output", items_).add("usage", usage);
    return json.add("incomplete_details", details).add("error", error);
  }

  ResponsePlan plan_;
  std::string id_ = new_id("resp_");
  int sequence_ = 0;
  Clock::time_point last_snapshot_ = Clock::now();
  Json items_ = array();  // Those that are done.
  std::vector<ToolCall> calls_;
  Json whole_;

  // The item being written.
  int index_ = 0;
  std::string item_id_;
  const TextKind* open_ = nullptr;
  std::string text_;
  std::vector<TokenLogprobs> scores_;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(ResponsePlan plan) {
  return std::make_unique<ResponseWriter>(std::move(plan));
}

}  // namespace gemlet::server
