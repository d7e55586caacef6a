// Gemma 4's special tokens as sets, and their ids in a vocabulary.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gemlet/markers.h"
#include "text/tokenizer.h"

namespace gemlet {

// Every special token of Gemma 4's own vocabulary.
inline constexpr std::string_view kAllMarkers[] = {"<pad>",
                                                   "<unk>",
                                                   "<mask>",
                                                   kBegin,
                                                   kEnd,
                                                   kTurnOpen,
                                                   kTurnClose,
                                                   kThink,
                                                   kChannelOpen,
                                                   kChannelClose,
                                                   kToolOpen,
                                                   kToolClose,
                                                   kCallOpen,
                                                   kCallClose,
                                                   kResultOpen,
                                                   kResultClose,
                                                   kQuote,
                                                   kImageMarkers.open,
                                                   kImageMarkers.slot,
                                                   kImageMarkers.close,
                                                   kVideoMarkers.slot,
                                                   kAudioMarkers.open,
                                                   kAudioMarkers.slot,
                                                   kAudioMarkers.close};

// Ordinary text that follows kChannelOpen.
inline constexpr std::string_view kThoughtLabel = "thought\n";

// <bos>, which every prompt starts with.
int32_t begin_marker(const Tokenizer& tokenizer);

// The tokens that end a reply, as far as the vocabulary has them.
std::vector<int32_t> stop_markers(const Tokenizer& tokenizer);

// The tokens that frame or stand for images, audio and video, as far as the vocabulary has them. Never to be sampled.
std::vector<int32_t> media_markers(const Tokenizer& tokenizer);

}  // namespace gemlet
