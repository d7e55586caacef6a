// The parts of a model that see and hear, in the same terms wherever their weights lie.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"

namespace gemlet {

// By the names in Hugging Face's files, less "model." and less ".weight" or ".linear.weight":
// "vision_tower.encoder.layers.3.mlp.up_proj", "vision_tower.encoder.layers.3.mlp.up_proj.input_max",
// "embed_vision.embedding_projection". The 12B's "vision_embedder." is "embed_vision.", as it is once transformers has
// loaded it. An array of more than two dimensions is a matrix here.
using TowerTensors = std::map<std::string, StoredTensor, std::less<>>;

struct VisionConfig {
  int layers = 0;  // 0 in the 12B, which has an embedder and no tower.
  int width = 0;
  int heads = 0;
  int head_dim = 0;
  int mlp_width = 0;
  int patch_size = 16;  // Pixels along a side.
  int pooling = 3;      // Patches along the side of a soft token's cell.
  int positions = 0;    // The most patches along a side of an image.
  float rope_base = 100;
  float rms_epsilon = 1e-6F;
  bool clipped = false;       // The linear layers clamp their inputs and outputs.
  bool standardized = false;  // The pooled patches are shifted and scaled.

  // How the file orders values: those of a patch by channel first, and the table of positions by axis first.
  bool channels_first = false;
  bool axes_first = true;

  int cell_size() const { return patch_size * pooling; }
  int patch_values() const { return 3 * patch_size * patch_size; }
};

struct AudioConfig {
  int layers = 0;        // 0 in the 12B, which embeds raw samples.
  int frame_values = 0;  // In a row of the input: mel bins, or the 12B's samples.
  int width = 0;
  int heads = 0;
  int mlp_width = 0;
  int output_width = 0;
  int conv_channels[2] = {};  // Of the two convolutions that subsample.
  int conv_taps = 5;          // Of each layer's causal convolution.
  int window = 12;            // A step sees this many steps, its own among them.
  float logit_cap = 50;
  float residual_weight = 0.5F;
  float rms_epsilon = 1e-6F;
  bool clipped = false;

  // How the file stores values: a kernel's by channel first, and per_dim_scale with softplus already applied.
  bool channels_first = true;
  bool softplus_applied = false;

  bool takes_raw_samples() const { return layers == 0; }
  int soft_tokens(int frames) const { return takes_raw_samples() ? frames : (frames + 3) / 4; }
};

// `tensors` are exactly those that `config` calls for, each of the right shape and wholly inside its file.
struct VisionTower {
  VisionConfig config;
  TowerTensors tensors;
};

struct AudioTower {
  AudioConfig config;
  TowerTensors tensors;
};

// From processor_config.json. The initial values are Gemma 4's, for models that come without one.
struct ProcessorSettings {
  int image_tokens = 280;  // The budget of a picture.
  int video_tokens = 70;   // And of a frame.
  int video_frames = 32;
  double frames_per_second = 0;  // If set, a video short enough for that rate gives fewer frames.
  bool timestamps = true;        // Each frame follows its time, as text.
};

struct Towers {
  std::optional<VisionTower> vision;  // Each is set if its weights were found, whatever config.json says.
  std::optional<AudioTower> audio;
  ProcessorSettings processor;
};

// Finds the towers of `model` in `media`, a folder or a file, or if that is empty, in and beside the model's own files.
// It reads and checks their headers, and refuses what is damaged or belongs to another model. `open_checkpoint` does
// none of this, so a model whose towers are damaged still serves text.
Towers open_towers(const Checkpoint& model, const std::filesystem::path& media = {});

}  // namespace gemlet
