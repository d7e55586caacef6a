#pragma once

#include <cstdint>
#include <vector>

#include "media/orientation.h"

namespace gemlet::media {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
  int64_t pixels() const { return int64_t{width} * height; }
  Size turned(Orientation orientation) const { return orientation.transpose ? Size{height, width} : *this; }
};

struct Picture {
  Size size;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// Turns a picture upright and resizes it as its rows arrive, holding only the few that the filter spans. The result is
// that of torchvision's antialiased bicubic on the upright 8-bit picture, bit for bit.
class Resizer {
 public:
  Resizer(Size stored, Orientation orientation, Size result);

  void add_row(const uint8_t* rgb);  // Each stored row in turn.
  Picture finish();

 private:
  // For each output along one axis, the inputs that it is made of, and their weights in fixed point.
  struct Filter {
    Filter(int inputs, int outputs, bool reversed);

    struct Taps {
      int first = 0;
      std::vector<int16_t> weights;

      int end() const { return first + static_cast<int>(weights.size()); }
    };
    std::vector<Taps> taps;
    int most_taps = 0;
    int fraction_bits = 0;

    int32_t half() const { return 1 << (fraction_bits - 1); }
    uint8_t to_byte(int32_t sum) const;
  };

  uint8_t* recent_row(int row);
  void resize_across(const uint8_t* in, uint8_t* out) const;
  void resize_down(const Filter::Taps& taps);
  void place_row(int row, const uint8_t* rgb);

  Orientation orientation_;
  Size size_;  // Of the result, before it is turned.
  Filter across_;
  Filter down_;
  size_t row_bytes_;             // Between the two passes.
  std::vector<uint8_t> recent_;  // A ring of such rows.
  std::vector<int32_t> sums_;
  std::vector<uint8_t> blended_;
  std::vector<uint8_t> narrowed_;
  int rows_in_ = 0;
  int rows_out_ = 0;
  Picture result_;
};

}  // namespace gemlet::media
