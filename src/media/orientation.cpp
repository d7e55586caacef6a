// libexif is no use here: it follows no offset past 64 KiB, and a TIFF file's directory usually comes after its pixels.
#include "media/orientation.h"

namespace gemlet::media {

uint32_t read_tiff_tag(std::string_view tiff, uint32_t tag) {
  constexpr uint32_t kLongType = 4;
  const bool big_endian = tiff.starts_with("MM");
  const auto number = [&](uint64_t offset, int size) {
    uint32_t value = 0;
    if (offset + size > tiff.size()) return value;
    for (int i = 0; i < size; ++i)
      value = value << 8 | static_cast<uint8_t>(tiff[offset + (big_endian ? i : size - 1 - i)]);
    return value;
  };

  const uint64_t directory = number(4, 4);
  for (uint64_t index = 0; index < number(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + 12 * index;  // A tag, a type, a count and a value.
    if (number(entry, 2) != tag) continue;
    return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

Orientation read_orientation(std::string_view tiff) {
  constexpr std::string_view kExifPrefix("Exif\0\0", 6);
  constexpr uint32_t kOrientationTag = 0x112;
  if (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());

  const uint32_t code = read_tiff_tag(tiff, kOrientationTag);
  return {.reverse_columns = code == 2 || code == 3 || code == 7 || code == 8,
          .reverse_rows = code == 3 || code == 4 || code == 6 || code == 7,
          .transpose = code >= 5 && code <= 8};
}

}  // namespace gemlet::media
