#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/model_watch.h"
#include "gemlet/chat.h"
#include "gemlet/options.h"

namespace gemlet {

struct AudioTower;
struct OutsideLimits;
struct ProcessorSettings;
struct VisionTower;

namespace media {
class Decoder;
struct Sizing;
}  // namespace media

// What a model has for seeing and hearing. Nothing is opened until a prompt needs it. Safe to use from several threads.
class MediaModel {
 public:
  MediaModel(const Checkpoint& checkpoint, const Options& options, ModelWatch& watch);
  ~MediaModel();

  // From now on prompts are prepared for an outside decoder's towers. Call it before any other use.
  void use_outside_towers(const OutsideLimits& limits);

  const Config& config() const;

  // Each throws a media error if the model lacks that tower.
  const VisionTower& vision() const;
  const AudioTower& audio() const;

  const std::filesystem::path& onnx_vision() const;  // What stands in for `vision`; empty if nothing does.

  media::Decoder& decoder() const;
  media::Sizing sizing(const Media& picture_or_video) const;
  const ProcessorSettings& processor() const;

  // Names the weights that encode a kind of media. It changes when their files do.
  std::string identity(MediaKind kind) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
