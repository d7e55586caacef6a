#pragma once

#include "checkpoint/model_tensors.h"
#include "checkpoint/towers/tower_tensors.h"

namespace gemlet {

// Moves one tower's tensors from a listing to a table. All names are those of TowerTensors.
class TowerSource {
 public:
  // The names of the tower's layers start with `layers`, such as "audio_tower.layers.".
  TowerSource(const TowerListing& listing, std::string layers);

  bool has(const std::string& name) const;
  std::string layer(int index) const { return layers_ + std::to_string(index) + "."; }

  // The layers that have this part, or as many as the settings state under `key`.
  int count_layers(const std::string& part, const Metadata& settings, std::string_view key) const;

  // One dimension of a tensor that has not been added yet.
  int size(const std::string& name, size_t axis, Range range) const;

  // An array that is listed as `shape`. Its first `row_axes` dimensions make the rows.
  void add(const std::string& name, const Shape& shape, int row_axes = 1);
  void add_linear(const std::string& name, int rows, int cols, bool clipped);
  void add_with_bias(const std::string& name, const Shape& shape);
  void add_projection(const std::string& embedder, const Config& model, int cols);

  // Refuses a layer's tensor that was not added.
  TowerTensors finish();

 private:
  std::string listed_name(const std::string& name) const;

  bool is_mmproj_;
  std::string layers_;
  TensorSource source_;
  Metadata unstated_;
  TowerTensors tensors_;
};

}  // namespace gemlet
