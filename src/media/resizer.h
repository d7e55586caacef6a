#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace gemlet::media {

constexpr int kCell = 48;  // Pixels along the side of one soft token.

// How to turn stored pixels upright: first the reversals, then the swap of the axes.
struct Orientation {
  bool reverse_columns = false;
  bool reverse_rows = false;
  bool transpose = false;

  static Orientation of_exif(int code) {
    return {code == 2 || code == 3 || code == 7 || code == 8, code == 3 || code == 4 || code == 6 || code == 7,
            code >= 5 && code <= 8};
  }
};

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
  int64_t pixels() const { return int64_t{width} * height; }
  Size turned(Orientation orientation) const { return orientation.transpose ? Size{height, width} : *this; }
};

// What size a picture is to have.
struct Sizing {
  int tokens = 0;  // The largest that keeps its shape and has at most this many cells,
  Size exact;      // unless this is set.

  Size applied_to(Size original) const;
  int64_t most_pixels() const { return exact.pixels() > 0 ? exact.pixels() : int64_t{tokens} * kCell * kCell; }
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

  // The most that one takes beside its result: its tables, and a ring that has four rows in every kCell at most.
  static uint64_t working_bytes(Size stored) {
    return stored.pixels() * 3 * 4 / kCell + 256 * (stored.height + 2 * stored.width);
  }

  void add_row(const uint8_t* rgb);                  // Each stored row in turn.
  void add_row_on(int ground, const uint8_t* rgba);  // Or one with alpha, to be laid on that shade of grey.
  Picture finish() { return std::move(result_); }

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

  uint8_t* recent_row(int row) { return recent_.data() + row % down_.most_taps * row_bytes_; }
  void resize_across(const uint8_t* in, uint8_t* out) const;
  void resize_down(const Filter::Taps& taps);
  void place_row(int row, const uint8_t* rgb);

  Orientation orientation_;
  Size size_;  // Of the result, before it is turned.
  Filter across_;
  Filter down_;
  std::vector<uint8_t> opaque_;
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
