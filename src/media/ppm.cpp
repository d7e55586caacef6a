#include <algorithm>

#include "media/decoders.h"
#include "media/limits.h"

namespace gemlet::media {
namespace {

// The digits of the next word, which one white space ends.
int read_number(const ByteStream& stream) {
  int number = 0;
  for (uint8_t byte = 0; stream({&byte, 1}) == 1 && byte > ' ';) {
    if (byte >= '0' && byte <= '9') number = std::min(number, kLongestSide) * 10 + (byte - '0');
  }
  return number;
}

}  // namespace

bool decode_ppm(const ByteStream& stream, Orientation orientation, RowSink& sink) {
  if (read_number(stream) != 6) return false;  // "P6"
  const Size size{read_number(stream), read_number(stream)};
  if (read_number(stream) != 255 || !sink.begin({size, orientation})) return false;

  std::vector<uint8_t> rgb(size_t{3} * size.width);
  for (int row = 0; row < size.height; ++row) {
    if (stream(rgb) < rgb.size()) return false;
    sink.add_row(rgb.data());
  }
  return true;
}

}  // namespace gemlet::media
