#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "gemlet/options.h"

namespace gemlet {

// A row's error is the length of the difference between the two traces, over that of the longer of their rows.
struct StageErrors {
  std::string name;
  double median = 0;
  double worst = 0;
  double allowed_median = 0;  // By rounding, given the errors of the stages before.
  double allowed_worst = 0;
  bool departs = false;
};

struct Divergence {
  std::string stage;
  std::string cause;  // Whole sentences; empty if none is plain.

  // The rest is unset where the shapes differ. In a tower's stage, a position is a row.
  std::vector<int> positions;  // Those that depart, ascending.
  std::optional<int> worst_position;
  int worst_column = 0;
  float a_value = 0;
  float b_value = 0;
};

struct TraceComparison {
  std::vector<StageErrors> stages;  // Those that both traces have, in running order.
  std::optional<Divergence> first_divergence;
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
};

// The error that one stage may add to a row. It admits bfloat16, and inputs rounded to 8 bits.
constexpr double kDefaultTolerance = 0.04;

// Each trace is a safetensors file or a folder of .npy files. Throws if they have nothing to compare.
TraceComparison compare_traces(const std::filesystem::path& a, const std::filesystem::path& b,
                               double tolerance = kDefaultTolerance, const StopCheck& should_stop = {});

}  // namespace gemlet
