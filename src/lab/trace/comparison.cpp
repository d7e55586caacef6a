#include "lab/trace/comparison.h"

#include <numeric>

#include "base/fail.h"
#include "base/stop.h"
#include "checkpoint/model_file.h"
#include "lab/trace/allowance.h"
#include "lab/trace/causes.h"
#include "lab/trace/distance.h"
#include "lab/trace/routing.h"

namespace gemlet {
namespace {

struct RowError {
  size_t pair = 0;
  double error = 0;
  double stretch = 0;
};

double median_of(std::vector<RowError> rows, double RowError::*measure) {
  const auto middle = rows.begin() + (std::ssize(rows) - 1) / 2;
  std::ranges::nth_element(rows, middle, {}, measure);
  return (*middle).*measure;
}

Errors summarize(const std::vector<RowError>& rows) {
  if (rows.empty()) return {};
  return {median_of(rows, &RowError::error), std::ranges::max(rows, {}, &RowError::error).error,
          std::abs(median_of(rows, &RowError::stretch))};
}

std::vector<size_t> pairs_of(const std::vector<RowError>& rows) {
  std::vector<size_t> pairs;
  for (const RowError& row : rows) pairs.push_back(row.pair);
  return pairs;
}

class Comparer {
 public:
  Comparer(const StoredTrace& a, const StoredTrace& b, double tolerance)
      : a_(a), b_(b), allowance_(tolerance), routing_(a, b) {}

  TraceComparison run(const StopCheck& should_stop) {
    compare_ids();
    for (const std::string& stage : match_stages()) {
      throw_if_stopped(should_stop);
      compare(stage);
    }
    if (!result_.first_divergence && std::ranges::all_of(result_.stages, is_ids)) {
      fail(ErrorKind::io,
           "{} and {} have no stage in common at any position; name each stage as `gemlet trace --stages` does, such "
           "as layers.0.self_attn.q_proj.npy",
           a_.path().string(), b_.path().string());
    }
    return std::move(result_);
  }

 private:
  static bool is_ids(const StageErrors& stage) { return stage.name == "ids"; }

  std::vector<std::string> match_stages() {
    std::vector<std::string> common;
    for (const std::string& name : a_.stage_names()) (b_.has(name) ? common : result_.only_in_a).push_back(name);
    for (const std::string& name : b_.stage_names()) {
      if (!a_.has(name)) result_.only_in_b.push_back(name);
    }
    for (std::vector<std::string>* names : {&common, &result_.only_in_a, &result_.only_in_b}) {
      std::ranges::stable_sort(*names, {}, [](const std::string& name) { return place_of(name); });
    }
    return common;
  }

  void compare_ids() {
    const std::vector<int>& a = a_.ids();
    const std::vector<int>& b = b_.ids();
    if (a.empty() || b.empty()) return;
    result_.stages.push_back({.name = "ids", .worst = a == b ? 0.0 : 1.0, .departs = a != b});
    if (a == b) return;
    const size_t at = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
    const auto token = [at](const std::vector<int>& ids) { return at < ids.size() ? std::to_string(ids[at]) : "none"; };
    result_.first_divergence = {"ids",
                                fmt::format("The prompts differ. A has {} tokens and B has {}; at position {}, A "
                                            "has {} and B has {}.",
                                            a.size(), b.size(), at, token(a), token(b))};
  }

  void compare(const std::string& stage) {
    const std::optional<RowPairs> pairs = RowPairs::of(a_, b_, stage);
    if (!pairs) return note_misfit(stage);
    if (pairs->size() == 0) return;

    std::vector<RowError> rows = measure(stage, *pairs);
    const StagePlace place = place_of(stage);
    Errors allowed = allowance_.at(place);
    if (routing_.may_be_rerouted(stage)) allowed.worst = std::max(allowed.worst, 1.0);
    if (!RoutingJudge::is_choice(stage)) allowance_.note(place, summarize(rows));
    std::erase_if(rows, [&](const RowError& row) { return routing_.was_rerouted(stage, pairs->position(row.pair)); });

    const Errors found = summarize(rows);
    const bool is_large = found.median > allowed.median || found.worst > allowed.worst || std::isinf(found.worst) ||
                          found.stretch > allowed.stretch;
    const bool departs =
        is_large || (stage == "logits" && !find_missing_soft_cap(Sample(*pairs, pairs_of(rows))).empty());
    result_.stages.push_back({stage, found.median, found.worst, allowed.median, allowed.worst, departs});
    if (!departs || result_.first_divergence) return;

    // The rows at fault are those that stand out from what rounding explains, if any do.
    const double bar = std::min(allowed.median, found.worst / 2);
    std::erase_if(rows, [bar](const RowError& row) { return row.error < bar; });
    result_.first_divergence = describe(stage, *pairs, rows);
  }

  void note_misfit(const std::string& stage) {
    result_.stages.push_back({.name = stage, .median = 1, .worst = 1, .departs = true});
    if (result_.first_divergence) return;
    result_.first_divergence = {
        stage, fmt::format("The shapes differ: {} in A, and {} in B.", describe_shape(a_.array(stage).shape),
                           describe_shape(b_.array(stage).shape))};
  }

  std::vector<RowError> measure(const std::string& stage, const RowPairs& pairs) {
    std::vector<RowError> rows;
    if (RoutingJudge::is_choice(stage)) {
      for (const double error : routing_.errors_of_choices(stage, pairs)) rows.push_back({rows.size(), error});
      return rows;
    }
    std::vector<float> a;
    std::vector<float> b;
    for (size_t pair = 0; pair < pairs.size(); ++pair) {
      pairs.read(pair, a, b);
      if (RoutingJudge::is_unordered(stage) &&
          std::isfinite(std::accumulate(a.begin(), a.end(), 0.0) + std::accumulate(b.begin(), b.end(), 0.0))) {
        std::ranges::sort(a);
        std::ranges::sort(b);
      }
      const Distance distance(a, b);
      rows.push_back({pair, distance.error(), distance.stretch()});
    }
    return rows;
  }

  static Divergence describe(const std::string& stage, const RowPairs& pairs, const std::vector<RowError>& rows) {
    Divergence divergence{stage, find_cause(stage, Sample(pairs, pairs_of(rows)))};
    for (const RowError& row : rows) divergence.positions.push_back(pairs.position(row.pair));
    std::ranges::sort(divergence.positions);
    if (divergence.cause.empty() && pairs.position(0) == 0 && !place_of(stage).is_in_tower()) {
      divergence.cause = hint_from_positions(stage, divergence.positions.front());
    }

    const size_t worst = std::ranges::max(rows, {}, &RowError::error).pair;
    std::vector<float> a;
    std::vector<float> b;
    pairs.read(worst, a, b);
    const auto gap = [&](int col) { return Distance({&a[col], 1}, {&b[col], 1}).squared_difference; };
    int column = 0;
    for (int col = 1; col < pairs.width(); ++col) column = gap(col) > gap(column) ? col : column;
    divergence.worst_position = pairs.position(worst);
    divergence.worst_column = column;
    divergence.a_value = a[column];
    divergence.b_value = b[column];
    return divergence;
  }

  const StoredTrace& a_;
  const StoredTrace& b_;
  ErrorAllowance allowance_;
  RoutingJudge routing_;
  TraceComparison result_;
};

}  // namespace

TraceComparison compare_traces(const std::filesystem::path& a, const std::filesystem::path& b, double tolerance,
                               const StopCheck& should_stop) {
  const StoredTrace first(a);
  const StoredTrace second(b);
  return Comparer(first, second, tolerance).run(should_stop);
}

}  // namespace gemlet
