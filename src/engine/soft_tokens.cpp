#include "engine/soft_tokens.h"

#include "base/fail.h"

namespace gemlet {

struct SoftTokens::State {};

SoftTokens::SoftTokens(const MediaModel& /*media*/, Backend& /*backend*/, const Options& /*options*/) {}
SoftTokens::~SoftTokens() = default;

SoftTokens::Needs SoftTokens::needs(const MediaRun& /*run*/) const { return {}; }

std::shared_ptr<const std::vector<float>> SoftTokens::get(const MediaRun& /*run*/, bool /*keep_tower*/,
                                                          const std::function<void()>& /*between_layers*/,
                                                          Tap* /*tap*/) {
  fail(ErrorKind::media, "this model has no tower");
}

uint64_t SoftTokens::held_bytes() const { return 0; }
void SoftTokens::shed() {}

}  // namespace gemlet
