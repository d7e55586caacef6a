#include "cli/json_findings.h"

#include "cli/json_object.h"

namespace gemlet::cli {
namespace {

void add_statistics(OrderedJson& object, const ValueStatistics& statistics) {
  object["min"] = statistics.minimum;
  object["max"] = statistics.maximum;
  object["mean"] = statistics.mean;
  object["rms"] = statistics.rms;
  object["non_finite"] = statistics.non_finite;
}

void add_divergence(OrderedJson& object, const Divergence& divergence) {
  object["first_divergence"] = divergence.stage;
  object["cause"] = divergence.cause.empty() ? OrderedJson() : OrderedJson(divergence.cause);
  if (!divergence.worst_position) return;
  object["positions"] = divergence.positions;
  object["worst"] = {{"position", *divergence.worst_position},
                     {"column", divergence.worst_column},
                     {"a", divergence.a_value},
                     {"b", divergence.b_value}};
}

}  // namespace

void print_json(const TokenIds& ids, std::span<const StageSummary> stages, bool with_statistics) {
  OrderedJson array = OrderedJson::array();
  for (const StageSummary& stage : stages) {
    OrderedJson object{
        {"name", stage.name}, {"shape", {stage.rows, stage.width}}, {"first_values", stage.first_values}};
    if (with_statistics) add_statistics(object, stage.statistics);
    array.push_back(std::move(object));
  }
  print_object({{"ids", ids}, {"stages", array}});
}

void print_json(const TraceComparison& comparison) {
  OrderedJson object{{"first_divergence", nullptr}};
  if (comparison.first_divergence) add_divergence(object, *comparison.first_divergence);
  object["stages"] = OrderedJson::array();
  for (const StageErrors& stage : comparison.stages) {
    object["stages"].push_back({{"name", stage.name},
                                {"median", stage.median},
                                {"worst", stage.worst},
                                {"allowed_median", stage.allowed_median},
                                {"allowed_worst", stage.allowed_worst},
                                {"departs", stage.departs}});
  }
  object["only_in_a"] = comparison.only_in_a;
  object["only_in_b"] = comparison.only_in_b;
  print_object(object);
}

void print_json(const TensorReport& report) {
  OrderedJson object{{"name", report.name}, {"type", report.type}, {"shape", report.shape}, {"bytes", report.bytes}};
  add_statistics(object, report.statistics);
  object["rows"] = OrderedJson::array();
  for (const TensorRow& row : report.rows) object["rows"].push_back({{"index", row.index}, {"values", row.values}});
  print_object(object);
}

void print_json(const TextScores& scores) {
  OrderedJson object{{"perplexity", scores.perplexity}, {"tokens", scores.tokens}, {"windows", scores.windows}};
  if (scores.comparison) {
    object["reference_perplexity"] = scores.comparison->reference_perplexity;
    object["kl"] = scores.comparison->kl;
    object["kl_max"] = scores.comparison->kl_max;
    object["top1_agreement"] = scores.comparison->top1_agreement;
  }
  object["prompt_ids"] = scores.prompt_ids;
  print_object(object);
}

}  // namespace gemlet::cli
