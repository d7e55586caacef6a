// What the readers accept. Every limit is well above the published models, and low enough that a matrix's dimensions
// fit an int and its size 64 bits. docs/checkpoints.md repeats them.
#pragma once

#include <cstdint>

#include "base/numbers.h"

namespace gemlet {

// The multiples of `step` from `least` to `most`.
struct Range {
  int64_t least = 0;
  int64_t most = 0;
  int64_t step = 1;

  constexpr Range or_zero() const { return {0, most, step}; }
};

namespace limits {

constexpr Range kLayers = {1, 512};
constexpr Range kVocabulary = {1, 1 << 21};
constexpr Range kContext = {1, 1 << 24};  // Windows too.
constexpr Range kHeads = {1, 256};
constexpr Range kHeadDim = {32, 512, 32};
constexpr Range kHiddenSize = {32, 1 << 16, 32};
constexpr Range kMlpWidth = {32, 1 << 18, 32};  // Experts too.
constexpr Range kPerLayerWidth = {32, 4096, 32};
constexpr Range kEmbeddingSize = {32, 1 << 14, 32};
constexpr Range kExperts = {1, 1024};
constexpr Range kExpertsPerToken = {1, 16};

constexpr int kAdapterRank = 1024;
constexpr uint64_t kAdapters = 64;

constexpr Range kTowerWidth = {8, 8192, 8};
constexpr Range kTowerMlpWidth = {1, 1 << 15};
constexpr Range kTowerHeadDim = {8, 256, 8};
constexpr Range kPatchSize = {1, 96};
constexpr Range kPooling = {1, 4};
constexpr Range kPatchPositions = {1, 1 << 20};
constexpr Range kConvChannels = {1, 1024};
constexpr Range kConvTaps = {1, 64};
constexpr Range kSoftTokens = {1, 4096};
constexpr Range kVideoFrames = {1, 1024};

constexpr Range kFileOffset = {0, int64_t{1} << 48};  // Also bounds a tensor's count of values.
constexpr Range kFileParts = {1, 4096};
constexpr uint64_t kTensorRank = 8;
constexpr uint64_t kGgufTensors = 1 << 16;
constexpr uint64_t kGgufKeys = 4096;
constexpr uint64_t kGgufHeaderBytes = 256 * kMiB;
constexpr uint64_t kJsonBytes = 16 * kMiB;
constexpr uint64_t kTokenizerJsonBytes = 256 * kMiB;
constexpr int kJsonDepth = 64;

}  // namespace limits
}  // namespace gemlet
