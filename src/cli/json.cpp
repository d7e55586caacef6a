#include "cli/json.h"

#include "cli/json_object.h"
#include "lab/profile.h"

namespace gemlet::cli {
namespace {

template <class T>
void add_if_set(OrderedJson& object, const char* key, const std::optional<T>& value) {
  if (value) object[key] = *value;
}

const char* name_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::stop: return "stop";
    case FinishReason::length: return "length";
    case FinishReason::tool_calls: return "tool_calls";
    case FinishReason::repetition: return "repetition";
    case FinishReason::cancelled: break;
  }
  return "cancelled";
}

OrderedJson to_object(const Stats& stats) {
  OrderedJson object{
      {"device", stats.device},
      {"kernels", stats.kernels},
      {"prompt_tokens", stats.prompt_tokens},
      {"cached_tokens", stats.cached_tokens},
      {"generated_tokens", stats.generated_tokens},
      {"prefill_tps", stats.prefill_tps},
      {"decode_tps", stats.decode_tps},
      {"peak_rss_bytes", stats.peak_rss_bytes},
      {"kv_bytes", stats.kv_bytes},
  };
  add_if_set(object, "gpu_bytes", stats.gpu_bytes);
  add_if_set(object, "expert_hit_rate", stats.expert_hit_rate);
  add_if_set(object, "expert_cpu_rate", stats.expert_cpu_rate);
  add_if_set(object, "disk_read_bytes", stats.disk_read_bytes);
  add_if_set(object, "decode_read_bytes", stats.decode_read_bytes);
  add_if_set(object, "expert_slots", stats.expert_slots);
  add_if_set(object, "cpu_layers", stats.cpu_layers);
  add_if_set(object, "drafted", stats.drafted);
  add_if_set(object, "accepted", stats.accepted);
  return object;
}

OrderedJson to_object(const PhaseProfile& phase) {
  OrderedJson ops = OrderedJson::array();
  for (const OpTime& op : phase.ops) {
    ops.push_back({{"name", op.name},
                   {"calls", op.calls},
                   {"rows", op.rows},
                   {"seconds", op.seconds},
                   {"bytes", op.bytes},
                   {"operations", op.operations},
                   {"bytes_per_second", static_cast<double>(op.bytes) / op.seconds},
                   {"operations_per_second", static_cast<double>(op.operations) / op.seconds}});
  }
  return {{"seconds", phase.seconds}, {"other_seconds", phase.other_seconds()}, {"ops", ops}};
}

OrderedJson to_array(std::span<const NamedBytes> items) {
  OrderedJson array = OrderedJson::array();
  for (const NamedBytes& item : items) array.push_back({{"name", item.name}, {"bytes", item.bytes}});
  return array;
}

}  // namespace

void print_json(const Reply& reply) {
  print_object({
      {"prompt_ids", reply.prompt_ids},
      {"ids", reply.ids},
      {"text", reply.text},
      {"reasoning", reply.reasoning},
      {"finish_reason", name_of(reply.finish_reason)},
      {"stats", to_object(reply.stats)},
  });
}

void print_json(const Stats& stats) { print_object(to_object(stats)); }

void print_json(const Profile& profile) {
  OrderedJson object = to_object(profile.stats);
  object["profile"] = {{"prefill", to_object(profile.prefill)}, {"decode", to_object(profile.decode)}};
  print_object(object);
}

void print_json(const ModelReport& report) {
  OrderedJson object{
      {"container", report.container},
      {"parameters", report.parameters},
      {"formats", to_array(report.formats)},
      {"layers", report.layers},
      {"full_attention_layers", report.full_attention_layers},
      {"kv_shared_layers", report.kv_shared_layers},
      {"sliding_window", report.sliding_window},
      {"hidden_size", report.hidden_size},
      {"embedding_size", report.embedding_size},
      {"vocabulary_size", report.vocabulary_size},
      {"max_context", report.max_context},
      {"experts", report.experts},
      {"experts_per_token", report.experts_per_token},
      {"device", report.device},
      {"budget_bytes", report.budget_bytes},
      {"budget_source", report.budget_source},
      {"minimum_bytes", report.minimum_bytes},
      {"items", to_array(report.items)},
      {"context", report.context},
      {"prefill_chunk", report.prefill_chunk},
  };
  add_if_set(object, "expert_slots", report.expert_slots);
  if (report.host_weight_bytes > 0) {
    object["cpu_layers"] = report.cpu_layers;
    object["host_expert_layers"] = report.host_expert_layers;
    object["host_weight_bytes"] = report.host_weight_bytes;
  }
  if (!report.refusal.empty()) object["refusal"] = report.refusal;
  print_object(object);
}

void print_json(std::span<const StoredModel> models) {
  OrderedJson array = OrderedJson::array();
  for (const StoredModel& model : models) {
    OrderedJson object{{"name", model.name}, {"bytes", model.bytes}, {"complete", !model.path.empty()}};
    if (!model.short_name.empty()) object["short_name"] = model.short_name;
    if (!model.path.empty()) object["path"] = model.path.string();
    if (!model.store.empty()) object["store"] = model.store;
    array.push_back(std::move(object));
  }
  print_object({{"models", array}});
}

void print_json_ids(std::span<const int32_t> ids) { print_object({{"ids", ids}}); }

void print_json_text(std::string_view text) { print_object({{"text", text}}); }

}  // namespace gemlet::cli
