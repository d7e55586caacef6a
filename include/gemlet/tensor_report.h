#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "gemlet/options.h"

namespace gemlet {

// Of the values that are finite; all zero if none is.
struct ValueStatistics {
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  double rms = 0;
  uint64_t non_finite = 0;  // How many are infinite or NaN.
};

struct TensorRow {
  int index = 0;  // All dimensions but the last count as one.
  std::vector<float> values;
};

// One weight of a checkpoint, dequantised.
struct TensorReport {
  std::string name;
  std::string type;  // Such as "BF16", "Q4_K" or "MLX4/64".
  std::vector<int64_t> shape;
  uint64_t bytes = 0;
  ValueStatistics statistics;
  std::vector<TensorRow> rows;
};

// Given how many rows a tensor has, says which of them to report.
using RowChoice = std::function<std::vector<int>(int rows)>;

// Reads the whole tensor. `name` is the one in the file, or for the text model's tensors, the one in transformers.
TensorReport inspect_tensor(const std::filesystem::path& model, const std::string& name, const RowChoice& choose_rows,
                            const StopCheck& should_stop = {});

}  // namespace gemlet
