#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gemlet::media {

// Changes the rate of a sound as it arrives, with a windowed sinc that is flat up to 90% of the lower Nyquist frequency
// and 90 dB down from 100%. At equal rates it changes nothing.
class Resampler {
 public:
  Resampler(int from, int to);

  // Both append to `out`. In all, n samples give ceil(n * to / from).
  void add(std::span<const float> samples, std::vector<float>& out);
  void finish(std::vector<float>& out);

 private:
  int from_;
  int to_;
  int phases_;  // Places between two inputs at which an output can fall.
  int taps_;
  std::vector<float> weights_;  // [phases, taps]
  std::vector<float> pending_;  // The input that is still needed, which starts with silence.
  int64_t dropped_ = 0;         // How much came before it.
  int64_t written_ = 0;
};

}  // namespace gemlet::media
