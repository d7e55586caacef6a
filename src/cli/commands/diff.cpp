#include <fmt/format.h>

#include <algorithm>

#include "base/printable.h"
#include "cli/command_line.h"
#include "cli/json_findings.h"
#include "cli/number_list.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

struct DiffArguments {
  std::filesystem::path a;
  std::filesystem::path b;
  float tolerance = kDefaultTolerance;
  bool all = false;
};

void print_table(std::span<const StageErrors> stages) {
  size_t width = 0;
  for (const StageErrors& stage : stages) width = std::max(width, printable(stage.name).size());
  const auto percent = [](double error) { return fmt::format("{:>9.3f}%", 100 * error); };
  print(fmt::format("{:<{}}{:>10}{:>10}{:>10}{:>10}\n", "stage", width, "median", "allowed", "worst", "allowed"));
  for (const StageErrors& stage : stages) {
    print(fmt::format("{:<{}}{}{}{}{}{}\n", printable(stage.name), width, percent(stage.median),
                      percent(stage.allowed_median), percent(stage.worst), percent(stage.allowed_worst),
                      stage.departs ? "  <" : ""));
  }
  print("\n");
}

void print_divergence(const Divergence& divergence) {
  print(fmt::format("The traces part at {}.\n", printable(divergence.stage)));
  if (divergence.worst_position) {
    print(fmt::format("Positions that differ: {}.\n", describe_numbers(divergence.positions)));
    print(fmt::format("The worst is {}, where column {} is {:.6g} in A and {:.6g} in B.\n", *divergence.worst_position,
                      divergence.worst_column, divergence.a_value, divergence.b_value));
  }
  if (!divergence.cause.empty()) print(divergence.cause + "\n");
}

void report_unmatched(const char* trace, const std::vector<std::string>& stages) {
  if (stages.empty()) return;
  report(fmt::format("Only {} has {}{}.", trace, printable(stages.front()),
                     stages.size() > 1 ? fmt::format(" and {} more", stages.size() - 1) : ""));
}

void print_comparison(const TraceComparison& comparison, bool all) {
  constexpr size_t kStagesShown = 6;
  report_unmatched("A", comparison.only_in_a);
  report_unmatched("B", comparison.only_in_b);
  std::span<const StageErrors> shown = comparison.stages;
  if (!all && comparison.first_divergence) {
    shown = shown.first(std::ranges::find(shown, true, &StageErrors::departs) - shown.begin() + 1);
  }
  print_table(all ? shown : shown.last(std::min(shown.size(), kStagesShown)));
  if (comparison.first_divergence) return print_divergence(*comparison.first_divergence);
  print(
      fmt::format("The traces agree, within rounding, at all {} stages that they share.\n", comparison.stages.size()));
}

int compare(const Arguments& arguments, const DiffArguments& own) {
  const TraceComparison comparison = compare_traces(own.a, own.b, own.tolerance, stop_requested);
  const int status = comparison.first_divergence ? kFailure : kSuccess;
  try {
    arguments.json ? print_json(comparison) : print_comparison(comparison, own.all);
  } catch (const OutputClosed&) {
    // The status is the verdict, whether or not anyone read the rest.
  }
  return status;
}

}  // namespace

Action diff_command(Flags& flags, Arguments& arguments) {
  const auto own = std::make_shared<DiffArguments>();
  flags.text("A", "TRACE", own->a, "A file that `trace -o` wrote, or a folder with a NAME.npy for each stage");
  flags.text("B", "TRACE", own->b, "Another");
  flags.require_once("A");
  flags.require_once("B");
  add_json(flags, arguments);
  flags.toggle("--all", own->all, "List every stage");
  flags.number("--tolerance", own->tolerance, 0.0F, 1.0F,
               fmt::format("The error that one stage may add (default {}; 0.001 suits float32)", kDefaultTolerance));
  return [&arguments, own] { return compare(arguments, *own); };
}

}  // namespace gemlet::cli
