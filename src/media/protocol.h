// What the library and gemlet-decode say to each other. A job goes over a socket, with the descriptor of the file to
// read. The answer is a survey, then the pages or the samples, then a record that ends it.
#pragma once

#include <string_view>

#include "media/resizer.h"

namespace gemlet::media {

enum class Reader { none, jpeg, png, webp, gif, heif, tiff, pdf, sound };  // Those before `pdf` are libvips' loaders.

struct DecodeJob {
  Reader reader = Reader::none;
  Sizing sizing;
  bool survey_only = false;
  uint64_t memory = 0;  // The decoder holds itself to so many more bytes than it has between jobs.
  int raw_rate = 0;     // If these are set, the input is floats with no header.
  int raw_channels = 0;
};

// What a file's headers say.
struct Survey {
  int64_t length = 0;          // The pixels of all pages once resized, or the samples once resampled. 0 if unknown.
  uint64_t working_bytes = 0;  // For decoding it.
};

struct Record {
  // A picture is upright, opaque and resized, and any text of its page follows. `declined` leaves the file to ffmpeg,
  // `exhausted` says that the job's memory was too little, and the last two carry a message.
  enum Kind { survey, picture, text, samples, done, declined, exhausted, damaged, refused } kind = done;
  Survey found;
  Size size;         // Of a picture.
  size_t bytes = 0;  // That follow.
};

// In the words of the system's loader, the C and C++ libraries, and the libraries for media.
inline bool says_out_of_memory(std::string_view log) {
  for (const char* sign : {"annot allocate memory", "ut of memory", "nsufficient memory", "ailed to allocate",
                           "bad_alloc", "failed to map segment", "Resource temporarily unavailable"}) {
    if (log.find(sign) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace gemlet::media
