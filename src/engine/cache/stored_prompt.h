#pragma once

#include <filesystem>
#include <optional>

#include "backend/tensor.h"

namespace gemlet {

// A file that holds the beginning of a prompt.
struct StoredPrompt {
  std::filesystem::path path;
  uint64_t fingerprint = 0;
  int length = 0;

  // For a file that may be another fine-tune's: the positions at which it must agree with what this model computes.
  std::optional<RowRange> proof;
};

}  // namespace gemlet
