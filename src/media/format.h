// Tells file formats apart by their first bytes.
#pragma once

#include <string_view>

#include "gemlet/chat.h"
#include "media/protocol.h"

namespace gemlet::media {

struct Format {
  std::string_view name;     // For people.
  Reader reader;             // The part of gemlet-decode that reads it as a picture or a sound, if any does.
  std::string_view demuxer;  // The one part of ffmpeg that may open it. Empty if ffmpeg is never used.
  bool picture = false;      // What it can serve as.
  bool sound = false;
  bool film = false;
};

std::string_view noun_for(MediaKind kind);  // "picture", "sound" or "video"

// Refuses, as `name`, a file that is empty, of no known format, or of one that does not hold a `kind`.
const Format& recognise(std::string_view bytes, MediaKind kind, std::string_view name);

}  // namespace gemlet::media
