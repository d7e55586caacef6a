// The tokens that give a Gemma 4 conversation its structure, as they are spelled. Their ids come from the vocabulary.
#pragma once

#include <string_view>

#include "gemlet/chat.h"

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

}  // namespace gemlet
