#include "text/markers.h"

#include <initializer_list>

#include "base/fail.h"

namespace gemlet {
namespace {

std::vector<int32_t> find_all(const Tokenizer& tokenizer, std::initializer_list<std::string_view> markers) {
  std::vector<int32_t> ids;
  for (const std::string_view marker : markers) {
    if (const std::optional<int32_t> id = tokenizer.find(marker)) ids.push_back(*id);
  }
  return ids;
}

}  // namespace

int32_t begin_marker(const Tokenizer& tokenizer) {
  if (const std::optional<int32_t> id = tokenizer.find(kBegin)) return *id;
  fail(ErrorKind::model, "{} lacks the token {}, which starts every prompt. Use a Gemma 4 tokenizer.",
       tokenizer.source().string(), kBegin);
}

std::vector<int32_t> stop_markers(const Tokenizer& tokenizer) {
  return find_all(tokenizer, {kEnd, kTurnClose, kResultOpen});
}

std::vector<int32_t> media_markers(const Tokenizer& tokenizer) {
  return find_all(tokenizer, {kImageMarkers.open, kImageMarkers.slot, kImageMarkers.close, kAudioMarkers.open,
                              kAudioMarkers.slot, kAudioMarkers.close, kVideoMarkers.slot});
}

}  // namespace gemlet
