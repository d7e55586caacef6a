// Pictures and sounds to soft tokens.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/towers/towers.h"
#include "model/tap.h"

namespace gemlet {

// 8-bit RGB, [height, width, 3]. Both sides are multiples of VisionConfig::cell_size.
struct Pixels {
  std::span<const uint8_t> rgb;
  int width = 0;
  int height = 0;
};

enum class Residency {
  whole,      // Weights stay loaded for the next call, until `unload`.
  one_layer,  // Each layer is loaded, run and freed in turn.
};

struct EncodeOptions {
  Residency residency = Residency::whole;

  // Called before each layer and at the end. To cancel, throw: the encoder stays usable.
  std::function<void(int layers_done, int layers)> on_progress;

  // Called far more often, at points where others may use the back end. It may throw too.
  std::function<void()> between_ops;

  // Is offered stages such as {"vision_tower.encoder.layers", 4} and {"embed_vision"}, in the encoder's back end.
  Tap* tap = nullptr;
};

// Making an encoder reads nothing and allocates nothing to speak of; the first `encode` loads the weights. Working
// memory is taken and given back in each call. One call runs at a time.
template <class Media>
class Encoder {
 public:
  virtual ~Encoder() = default;

  // The finished soft tokens, [tokens, the text model's hidden size], in host memory.
  virtual std::vector<float> encode(const Media& media, const EncodeOptions& options) = 0;
  virtual void unload() = 0;

  // A call that gives this many soft tokens needs at most the sum of these two, its result included.
  virtual uint64_t weight_bytes(Residency residency) const = 0;
  virtual uint64_t working_bytes(int soft_tokens) const = 0;
};

// [frames, AudioConfig::frame_values], with no padding frames: log-mel features, or the 12B's samples.
using AudioFrames = std::span<const float>;

using ImageEncoder = Encoder<Pixels>;
using AudioEncoder = Encoder<AudioFrames>;

// `backend` must outlive the encoder.
std::unique_ptr<ImageEncoder> make_image_encoder(Backend& backend, VisionTower tower);
std::unique_ptr<AudioEncoder> make_audio_encoder(Backend& backend, AudioTower tower);

}  // namespace gemlet
