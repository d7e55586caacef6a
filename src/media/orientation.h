#pragma once

#include <cstdint>
#include <string_view>

namespace gemlet::media {

// How to turn stored pixels upright: first the reversals, then the swap of the axes.
struct Orientation {
  bool reverse_columns = false;
  bool reverse_rows = false;
  bool transpose = false;
};

// A number from the first directory of a TIFF file; 0 if it is absent.
uint32_t read_tiff_tag(std::string_view tiff, uint32_t tag);

// From a TIFF file, or from EXIF data, which are one. What is absent or damaged means upright.
Orientation read_orientation(std::string_view tiff);

}  // namespace gemlet::media
