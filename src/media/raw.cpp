#include "media/raw.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "media/marks.h"

namespace gemlet::media {
namespace {

void check_layout(const Source& source, const PixelLayout& layout) {
  const Size size{layout.width, layout.height};
  const bool is_shape = std::min(size.width, size.height) > 0 && layout.channels >= 1 && layout.channels <= 4;
  if (is_shape && (size.pixels() > kMostPixels || std::max(size.width, size.height) > kLongestSide)) {
    source.refuse(fmt::format("is {}x{} pixels, but the limit is {} million, and {} on a side; scale it down",
                              size.width, size.height, kMostPixels / 1'000'000, kLongestSide));
  }
  if (!is_shape || std::cmp_not_equal(size.pixels() * layout.channels, source.size())) {
    fail(ErrorKind::usage, "{} bytes are not a picture of [{}, {}, {}], with 1 to 4 channels", source.size(),
         layout.height, layout.width, layout.channels);
  }
}

void expand_row(const Source& source, const PixelLayout& layout, int y, std::vector<uint8_t>& rgba) {
  const int channels = layout.channels;
  const char* pixel = source.bytes().data() + int64_t{y} * layout.width * channels;
  for (size_t at = 0; at < rgba.size(); at += 4, pixel += channels) {
    for (int colour = 0; colour < 3; ++colour) rgba[at + colour] = pixel[channels < 3 ? 0 : colour];
    rgba[at + 3] = channels % 2 == 0 ? pixel[channels - 1] : 255;
  }
}

}  // namespace

Picture read_raw_picture(const Source& source, const PixelLayout& layout, const Sizing& sizing,
                         MemoryMeter::Part& memory) {
  check_layout(source, layout);
  const Size size{layout.width, layout.height};
  const Size result = sizing.applied_to(size);
  memory.add(3 * result.pixels());
  const Reservation working = source.reserve(Resizer::working_bytes(size));

  std::vector<uint8_t> rgba(size_t{4} * size.width);
  Marks marks;
  for (int y = 0; y < size.height && layout.channels % 2 == 0; ++y) {
    expand_row(source, layout, y, rgba);
    marks.add_row(rgba.data(), size.width);
  }
  Resizer resizer(size, {}, result);
  for (int y = 0; y < size.height; ++y) {
    source.check_stop();
    expand_row(source, layout, y, rgba);
    resizer.add_row_on(marks.ground(), rgba.data());
  }
  return resizer.finish();
}

int64_t count_raw_samples(const Source& source, const SampleLayout& layout) {
  if (layout.channels < 1 || layout.channels > kMostChannels || layout.rate < kLowestRate ||
      layout.rate > kHighestRate) {
    source.refuse(fmt::format("has {} channels at {} Hz, but the limits are 1 to {} channels and {} to {} Hz",
                              layout.channels, layout.rate, kMostChannels, kLowestRate, kHighestRate));
  }
  const uint64_t frame = sizeof(float) * layout.channels;
  if (source.size() % frame != 0) {
    fail(ErrorKind::usage, "{} bytes are not whole samples of {} floats", source.size(), layout.channels);
  }
  return static_cast<int64_t>(source.size() / frame);
}

std::vector<float> mix_raw_samples(const Source& source, const SampleLayout& layout) {
  std::vector<float> mono(count_raw_samples(source, layout));
  const char* next = source.bytes().data();
  for (float& sample : mono) {
    for (int channel = 0; channel < layout.channels; ++channel, next += sizeof(float))
      sample += load_unaligned<float>(next);
    sample /= static_cast<float>(layout.channels);
    if (!(std::abs(sample) < 1e6F)) source.refuse("has a sample that is not a number, or far too large");
  }
  return mono;
}

}  // namespace gemlet::media
