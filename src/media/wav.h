#pragma once

#include <optional>
#include <vector>

#include "media/source.h"

namespace gemlet::media {

// Reads a WAV file of integers or floats, front to back.
class WavReader {
 public:
  WavReader(const Source& source, ByteStream stream);  // Reads the header.

  bool is_plain() const { return sample_bytes_ > 0; }  // If not, it is compressed, and nothing else here applies.
  int rate() const { return rate_; }
  std::optional<int64_t> frames() const;  // That are left. A file that was written to a pipe does not say.

  // The next samples, each the mean of the channels. None at the end.
  std::vector<float> read_mono();

 private:
  std::vector<uint8_t> read_exactly(size_t size);
  void read_format(std::vector<uint8_t> chunk);
  float sample_at(const uint8_t* bytes) const;
  size_t frame_bytes() const { return static_cast<size_t>(channels_) * sample_bytes_; }

  const Source& source_;
  ByteStream stream_;
  int rate_ = 0;
  int channels_ = 0;
  int sample_bytes_ = 0;
  bool floats_ = false;
  std::optional<uint64_t> bytes_left_;
};

}  // namespace gemlet::media
