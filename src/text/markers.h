// The tokens that give a Gemma 4 conversation its structure. Their ids always come from the vocabulary.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gemlet/chat.h"
#include "text/tokenizer.h"

namespace gemlet {

inline constexpr std::string_view kBegin = "<bos>";
inline constexpr std::string_view kEnd = "<eos>";
inline constexpr std::string_view kTurnOpen = "<|turn>";
inline constexpr std::string_view kTurnClose = "<turn|>";
inline constexpr std::string_view kThink = "<|think|>";
inline constexpr std::string_view kChannelOpen = "<|channel>";
inline constexpr std::string_view kChannelClose = "<channel|>";
inline constexpr std::string_view kToolOpen = "<|tool>";
inline constexpr std::string_view kToolClose = "<tool|>";
inline constexpr std::string_view kCallOpen = "<|tool_call>";
inline constexpr std::string_view kCallClose = "<tool_call|>";
inline constexpr std::string_view kResultOpen = "<|tool_response>";
inline constexpr std::string_view kResultClose = "<tool_response|>";
inline constexpr std::string_view kQuote = "<|\"|>";

// A picture, a frame or a sound is written as its opening marker, one slot for each soft token, and its closing marker.
struct MediaMarkers {
  std::string_view open;
  std::string_view slot;
  std::string_view close;
};

inline constexpr MediaMarkers kImageMarkers{"<|image>", "<|image|>", "<image|>"};
inline constexpr MediaMarkers kVideoMarkers{"<|image>", "<|video|>", "<image|>"};
inline constexpr MediaMarkers kAudioMarkers{"<|audio>", "<|audio|>", "<audio|>"};

constexpr MediaMarkers markers_of(MediaKind kind) {
  return kind == MediaKind::image ? kImageMarkers : kind == MediaKind::video ? kVideoMarkers : kAudioMarkers;
}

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
