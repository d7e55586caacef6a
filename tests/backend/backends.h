#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

// One back end for the op tests to run on. The limits are on the relative RMS error against float64.
struct BackendCase {
  std::string name;

  // Throws a `device` error if this machine cannot run it.
  std::function<std::unique_ptr<Backend>(int threads)> make;

  double product_error;        // For any inputs.
  double exact_product_error;  // For inputs that fit eight bits.
  double attention_error;
  double long_product_error = 0;  // What it adds if weights are rounded for more than kMaxDecodeRows rows.
};

inline std::ostream& operator<<(std::ostream& out, const BackendCase& backend) { return out << backend.name; }

const std::vector<BackendCase>& backend_cases();

}  // namespace gemlet
