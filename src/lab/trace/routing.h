#pragma once

#include "lab/trace/stored_trace.h"

namespace gemlet {

// Where two experts' scores all but tie, rounding decides between them. The routers of two honest engines thus differ
// now and then, and what their experts give at those positions differs far more than rounding otherwise explains.
class RoutingJudge {
 public:
  RoutingJudge(const StoredTrace& a, const StoredTrace& b) : a_(a), b_(b) {}

  static bool is_choice(const std::string& stage) { return stage.ends_with(kChoices); }
  static bool is_unordered(const std::string& stage) { return stage.ends_with(".router.top_k_weights"); }

  // For each row of a stage of choices, the error in the scores that it would take to explain them.
  std::vector<double> errors_of_choices(const std::string& stage, const RowPairs& choices);

  // Whether this stage comes straight from the experts, and they were not the same ones at this position.
  bool was_rerouted(const std::string& stage, int position) const;

  // Whether it comes straight from experts whose choice was not compared.
  bool may_be_rerouted(const std::string& stage) const;

 private:
  static constexpr std::string_view kChoices = ".router.top_k_index";

  bool follows_choices(const std::string& stage) const;

  const StoredTrace& a_;
  const StoredTrace& b_;
  std::string layer_;          // Of the last choices, such as "layers.4".
  std::vector<int> rerouted_;  // Their positions, ascending.
};

}  // namespace gemlet
