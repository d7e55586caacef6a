// An Engine whose layers and towers run somewhere else, such as on an NPU. See docs/npu.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gemlet/engine.h"

namespace gemlet {

// What a decoder needs to know of config.json.
struct OutsideLayout {
  struct Layer {
    int window = 0;    // A query sees this many keys, its own among them; 0 for all.
    int kv_width = 0;  // Of one token's keys, and of its values.
    int kv_donor = 0;  // The layer whose keys and values this one reads: itself, or an earlier one.
  };

  int hidden_size = 0;
  int per_layer_width = 0;
  int vocabulary_size = 0;
  std::vector<Layer> layers;
};

OutsideLayout read_outside_layout(const std::filesystem::path& folder);

struct PictureSize {
  int height = 0;  // Both are multiples of 48 pixels, the side of one soft token.
  int width = 0;
};

struct OutsideLimits {
  std::string device;                 // For Stats::device.
  int context = 0;                    // Positions that the decoder can hold.
  std::vector<PictureSize> pictures;  // Every picture is resized to one of these. Empty if it cannot see.
  int sound_frames = 0;               // In the longest clip, at 10 ms each; 0 if it cannot hear.
};

// The next tokens of the one sequence that a decoder holds.
struct OutsideStep {
  int first_position = 0;  // What it holds from here on is to be forgotten. It holds all that comes before.
  int rows = 0;
  std::span<const float> embeddings;        // [rows, hidden], ready for the first layer, with the soft tokens in place.
  std::span<const float> per_layer_inputs;  // [rows, layers, width]
  bool needs_logits = false;                // If not, the layers that borrow their keys need not run.
};

// It gets one call at a time, though not always from the same thread. What it throws ends the request in progress.
class OutsideDecoder {
 public:
  virtual ~OutsideDecoder() = default;

  virtual int most_rows(int first_position) = 0;  // In a step that starts there.
  virtual void forward(const OutsideStep& step) = 0;
  virtual std::vector<float> logits(int row) = 0;  // For a row of the last step, before the soft cap.

  // Soft tokens, [tokens, hidden]: one for each 48 pixels square of 8-bit [height, width, 3], or one for each four of
  // the log-mel [frames, 128], rounded up.
  virtual std::vector<float> see(std::span<const uint8_t> rgb, PictureSize size) = 0;
  virtual std::vector<float> hear(std::span<const float> features) = 0;
};

// `folder` has the config and the tokenizer of an E2B or an E4B, and the tables of `gemlet convert --npy`. The engine
// answers one request at a time, and can neither embed, nor bench, nor trace stages. Options for a GPU, the cache's
// format and drafting have no effect, and those that name files are refused.
Engine open_outside(const std::filesystem::path& folder, std::shared_ptr<OutsideDecoder> decoder,
                    const OutsideLimits& limits, Options options = {});

}  // namespace gemlet
