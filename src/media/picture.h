#pragma once

#include "media/resizer.h"
#include "media/source.h"

namespace gemlet::media {

constexpr int kCell = 48;  // Pixels along the side of one soft token.

// What size a picture is to have.
struct Sizing {
  int tokens = 0;  // The largest that keeps its shape and has at most this many cells,
  Size exact;      // unless this is set.

  Size applied_to(Size original) const;
  int64_t most_pixels() const { return exact.pixels() > 0 ? exact.pixels() : int64_t{tokens} * kCell * kCell; }
};

// Upright and resized. Alpha is dropped, and of an animation only the first frame is read.
Picture read_picture(const Source& source, const Sizing& sizing);

// The memory that takes, with the result, judged from the header.
uint64_t picture_working_bytes(const Source& source, const Sizing& sizing);

}  // namespace gemlet::media
