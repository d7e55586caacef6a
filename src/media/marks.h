#pragma once

#include <algorithm>
#include <cstdint>

namespace gemlet::media {

// Chooses a ground on which the marks show. A stroke is a run of pixels in a row, between clear ones. The ground is
// white unless an eighth of the strokes would vanish on it, where one that fades in counts for a quarter. It is then
// black, or grey if any would vanish on that.
struct Marks {
  void add_row(const uint8_t* rgba, int width) {
    constexpr int kClear = 16, kSharp = 32, kFaint = 56 * 255;
    for (int x = 0, on_white = 0, on_black = 0, edge = 0; x < width; ++x, rgba += 4) {
      any_clear = any_clear || rgba[3] < kClear;
      if (rgba[3] < kClear) continue;
      const int luma = (77 * rgba[0] + 150 * rgba[1] + 29 * rgba[2]) >> 8;
      on_white = std::max(on_white, (255 - luma) * rgba[3]);  // The stroke's greatest contrast.
      on_black = std::max(on_black, luma * rgba[3]);
      edge = std::max(edge, rgba[3] - (x > 0 ? rgba[-1] : 0));
      if (x + 1 < width && rgba[7] >= kClear) continue;
      strokes += 4;
      if (on_white < kFaint && on_black >= kFaint) light += edge >= kSharp ? 4 : 1;
      any_dark = any_dark || (on_black < kFaint && on_white >= kFaint);
      on_white = on_black = edge = 0;
    }
  }
  int ground() const { return !any_clear || 8 * light <= strokes ? 255 : any_dark ? 128 : 0; }

  bool any_clear = false, any_dark = false;
  int64_t strokes = 0, light = 0;  // In quarters.
};

}  // namespace gemlet::media
