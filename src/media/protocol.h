// What the library and gemlet-decode say to each other. A job goes over a socket, with the descriptor of the file to
// read. The answer is a survey, then the pages or the samples, then a record that ends it.
#pragma once

#include <sys/socket.h>

#include "media/resizer.h"

namespace gemlet::media {

enum class Reader { none, jpeg, png, webp, gif, heif, tiff, pdf, sound };  // Those before `pdf` are libvips' loaders.

struct Job {
  Reader reader = Reader::none;
  Sizing sizing;
  bool survey_only = false;
};

struct JobMessage {
  Job job;
  iovec data{&job, sizeof job};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(int))]{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
  cmsghdr* descriptor = reinterpret_cast<cmsghdr*>(rights);
};

// What a file's headers say.
struct Survey {
  int64_t length = 0;          // The pixels of all pages once resized, or the samples once resampled. 0 if unknown.
  uint64_t working_bytes = 0;  // The decoder holds itself to this.
};

struct Record {
  // A picture is upright, opaque and resized, and any text of its page follows. `declined` leaves the file to ffmpeg,
  // and the last two carry a message.
  enum Kind { survey, picture, text, samples, done, declined, damaged, refused } kind = done;
  Survey found;
  Size size;         // Of a picture.
  size_t bytes = 0;  // That follow.
};

}  // namespace gemlet::media
