#include "engine/media_model.h"

namespace gemlet {

struct MediaModel::State {};

MediaModel::MediaModel(const Checkpoint& /*checkpoint*/, const Options& /*options*/) {}
MediaModel::~MediaModel() = default;

}  // namespace gemlet
