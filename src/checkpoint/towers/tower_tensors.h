// From the tensors that some files list to a tower. Its sizes are read from their shapes, as a lone file has no config.
#pragma once

#include "checkpoint/metadata.h"
#include "checkpoint/raw_tensor.h"
#include "checkpoint/towers/towers.h"

namespace gemlet {

struct TowerListing {
  std::filesystem::path origin;  // Is blamed for what is missing.
  bool is_mmproj = false;
  RawTensors tensors;  // Unless it is an mmproj, by the names of TowerTensors with their endings still on.
  Metadata settings;   // The metadata of an mmproj, or a config.json, which may be empty.
};

// Each gives nothing if none of the tower is listed, and refuses a part of one.
std::optional<VisionTower> collect_vision_tower(const TowerListing& listing, const Config& model);
std::optional<AudioTower> collect_audio_tower(const TowerListing& listing, const Config& model);

}  // namespace gemlet
