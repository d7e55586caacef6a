// A picture as the rows that enter a tower or an embedder.
#pragma once

#include "model/towers/tower_pass.h"

namespace gemlet {

class Patches {
 public:
  static constexpr int kPatchesAtOnce = 32;  // The most that `upload` holds in host memory.

  // Refuses a picture that is not whole cells, or is too large.
  Patches(const Pixels& pixels, const VisionConfig& config);

  int across() const { return pixels_.width / config_.patch_size; }
  int down() const { return pixels_.height / config_.patch_size; }
  int count() const { return across() * down(); }
  int soft_tokens() const { return count() / (config_.pooling * config_.pooling); }

  // These patches in scratch memory, [tile.count, patch values], with 0 to 255 mapped to `black` to 1.
  Tensor upload(TowerPass& pass, RowRange tile, float black) const;

  // Adds each patch's column and row, as the tensor `table` encodes them.
  void add_positions(TowerPass& pass, const std::string& table, Tensor x) const;

 private:
  void cut(int patch, float black, bool channels_first, float* out) const;

  const Pixels& pixels_;
  const VisionConfig& config_;
};

}  // namespace gemlet
