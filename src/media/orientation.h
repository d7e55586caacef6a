#pragma once

#include <string_view>

namespace gemlet::media {

// How to turn stored pixels upright: first the reversals, then the swap of the axes.
struct Orientation {
  bool reverse_columns = false;
  bool reverse_rows = false;
  bool transpose = false;
};

// From a TIFF file, or from EXIF data, which are one. What is absent or damaged means upright.
Orientation read_orientation(std::string_view tiff);

}  // namespace gemlet::media
