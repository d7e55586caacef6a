#include "lab/trace/routing.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "lab/trace/distance.h"

namespace gemlet {
namespace {

constexpr size_t kMostUnexplainedSwaps = 2;  // In a row, when there are no scores to go by.

bool comes_from_experts(const std::string& stage) {
  return RoutingJudge::is_unordered(stage) || stage.ends_with(".experts") ||
         stage.ends_with(".post_feedforward_layernorm_2");
}

// The experts that only one of the two chose.
std::vector<float> disputed(std::vector<float> a, std::vector<float> b) {
  for (std::vector<float>* choices : {&a, &b}) {
    std::ranges::replace_if(
        *choices, [](float expert) { return std::isnan(expert); }, -1.0F);
    std::ranges::sort(*choices);
  }
  std::vector<float> experts;
  std::set_symmetric_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(experts));
  return experts;
}

// Two scores change places when their errors together exceed their gap, which seldom takes four deviations.
double error_to_reorder(const std::vector<float>& scores, const std::vector<float>& experts) {
  constexpr double kDeviations = 4;
  std::vector<float> theirs;
  for (const float expert : experts) {
    if (expert < 0 || expert >= static_cast<float>(scores.size())) return 1;
    theirs.push_back(scores[static_cast<size_t>(expert)]);
  }
  const double gap = std::ranges::max(theirs) - std::ranges::min(theirs);
  const double error =
      gap / (kDeviations * std::sqrt(Distance(scores, scores).aa / static_cast<double>(scores.size())));
  return gap == 0 ? 0 : error < 1 ? error : 1;
}

}  // namespace

std::vector<double> RoutingJudge::errors_of_choices(const std::string& stage, const RowPairs& choices) {
  layer_ = stage.substr(0, stage.size() - kChoices.size());
  rerouted_.clear();
  const std::string scored = layer_ + ".router.proj";
  const StoredTrace& scorer = a_.has(scored) ? a_ : b_;
  const std::optional<RowPairs> scores = scorer.has(scored) ? RowPairs::of(scorer, scorer, scored) : std::nullopt;
  std::map<int, size_t> score_rows;
  for (size_t row = 0; scores && row < scores->size(); ++row) score_rows[scores->position(row)] = row;

  std::vector<double> errors(choices.size());
  std::vector<float> a;
  std::vector<float> b;
  for (size_t row = 0; row < choices.size(); ++row) {
    choices.read(row, a, b);
    const std::vector<float> experts = disputed(a, b);
    if (experts.empty()) continue;
    const int position = rerouted_.emplace_back(choices.position(row));
    if (score_rows.contains(position)) {
      scores->read(score_rows[position], a, b);
      errors[row] = error_to_reorder(a, experts);
    } else if (experts.size() > 2 * kMostUnexplainedSwaps) {
      errors[row] = static_cast<double>(experts.size()) / static_cast<double>(2 * a.size());
    }
  }
  std::ranges::sort(rerouted_);
  return errors;
}

bool RoutingJudge::follows_choices(const std::string& stage) const {
  return !layer_.empty() && stage.starts_with(layer_ + ".");
}

bool RoutingJudge::was_rerouted(const std::string& stage, int position) const {
  return comes_from_experts(stage) && follows_choices(stage) && std::ranges::binary_search(rerouted_, position);
}

bool RoutingJudge::may_be_rerouted(const std::string& stage) const {
  return comes_from_experts(stage) && !follows_choices(stage);
}

}  // namespace gemlet
