#pragma once

#include <memory>
#include <span>
#include <vector>

#include "media/resizer.h"

namespace gemlet {

// What a tower is to encode: a picture at its final size, or else a clip of sound.
struct PreparedMedia {
  media::Picture picture;
  std::span<const float> clip;
  std::shared_ptr<const std::vector<float>> sound;        // That the clip is a part of.
  std::shared_ptr<const std::vector<float>> soft_tokens;  // If the caller brought them, there is nothing to encode.
};

}  // namespace gemlet
