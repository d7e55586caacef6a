#pragma once

#include <vector>

#include "engine/cache/kv_cache.h"

namespace gemlet {

// A copy of what a cache's full layers hold for some positions. The last of those layers depends on all below it, so
// two samples of one prompt show whether the same weights made them, whatever the kernels and the chunks were.
class PromptSample {
 public:
  PromptSample(const KvCache& cache, const KvLayout& layout, RowRange positions, Backend& backend);

  // Whether the two differ by no more than rounding explains.
  bool agrees_with(const PromptSample& other) const;

 private:
  using Layer = std::vector<std::vector<float>>;  // For each position, the keys and values of all heads.

  double tolerance_;
  std::vector<Layer> layers_;
};

}  // namespace gemlet
