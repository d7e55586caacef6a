#include "media/wav.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "media/limits.h"

namespace gemlet::media {
namespace {

constexpr uint16_t kIntegers = 1;
constexpr uint16_t kFloats = 3;
constexpr uint16_t kExtensible = 0xFFFE;       // The real code comes later in the chunk.
constexpr uint32_t kUnknownSize = 0x7FFF0000;  // Recorders that cannot go back write 0, or various sizes above this.
constexpr uint64_t kPieceBytes = 64 * kKiB;
constexpr double kLoudest = 1e6;

}  // namespace

WavReader::WavReader(const Source& source, ByteStream stream) : source_(source), stream_(std::move(stream)) {
  read_exactly(12);
  while (true) {
    const std::vector<uint8_t> header = read_exactly(8);
    const std::string_view id(reinterpret_cast<const char*>(header.data()), 4);
    const uint64_t size = load_unaligned<uint32_t>(&header[4]);
    if (id == "data") {
      if (channels_ == 0) source_.fail_damaged("it does not state its format");
      if (size > 0 && size < kUnknownSize) bytes_left_ = size;
      return;
    }
    uint64_t left = round_up(size, 2);
    if (id == "fmt " && size >= 16 && size <= kPieceBytes) read_format(read_exactly(std::exchange(left, 0)));
    while (left > 0) left -= read_exactly(std::min(left, kPieceBytes)).size();
  }
}

std::vector<uint8_t> WavReader::read_exactly(size_t size) {
  std::vector<uint8_t> bytes(size);
  if (stream_(bytes) < size) source_.fail_damaged("it is cut short");
  return bytes;
}

void WavReader::read_format(std::vector<uint8_t> chunk) {
  chunk.resize(40);
  const auto field = [&](size_t offset) { return load_unaligned<uint16_t>(&chunk[offset]); };
  const auto rate = load_unaligned<uint32_t>(&chunk[4]);
  channels_ = field(2);
  if (channels_ < 1 || channels_ > kMostChannels || rate < kLowestRate || rate > kHighestRate) {
    fail(ErrorKind::media, "{} has {} channels at {} Hz, but the limits are 1 to {} channels and {} to {} Hz",
         source_.name(), channels_, rate, kMostChannels, kLowestRate, kHighestRate);
  }
  rate_ = static_cast<int>(rate);

  const uint16_t code = field(field(0) == kExtensible ? 24 : 0);
  const int bytes = divide_up<int>(field(14), 8);
  floats_ = code == kFloats;
  const bool plain = floats_ ? bytes == 4 || bytes == 8 : code == kIntegers && bytes <= 4;
  sample_bytes_ = plain && field(12) == channels_ * bytes ? bytes : 0;
}

std::optional<int64_t> WavReader::frames() const {
  if (!bytes_left_) return std::nullopt;
  return *bytes_left_ / frame_bytes();
}

float WavReader::sample_at(const uint8_t* bytes) const {
  if (floats_) {
    const double value = sample_bytes_ == 4 ? load_unaligned<float>(bytes) : load_unaligned<double>(bytes);
    if (!(std::abs(value) < kLoudest)) source_.fail_damaged("a sample is not a number, or far too large");
    return static_cast<float>(value);
  }
  if (sample_bytes_ == 1) return static_cast<float>(*bytes - 128) / 128;
  uint32_t bits = 0;
  for (int index = 0; index < sample_bytes_; ++index) bits = bits >> 8 | uint32_t{bytes[index]} << 24;
  return static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
}

std::vector<float> WavReader::read_mono() {
  const size_t size = round_down(std::min(kPieceBytes, bytes_left_.value_or(kPieceBytes)), frame_bytes());
  std::vector<uint8_t> bytes(size);
  const size_t got = stream_(bytes);
  if (bytes_left_) {
    if (got < size) source_.fail_damaged("it is cut short");
    *bytes_left_ -= got;
  }

  std::vector<float> mono(got / frame_bytes());
  const uint8_t* next = bytes.data();
  for (float& sample : mono) {
    for (int channel = 0; channel < channels_; ++channel, next += sample_bytes_) sample += sample_at(next);
    sample /= static_cast<float>(channels_);
  }
  return mono;
}

}  // namespace gemlet::media
