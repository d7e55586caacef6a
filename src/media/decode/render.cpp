// From any colours and depth that libvips gives to opaque 8-bit sRGB.
#include "media/decode/decode.h"

namespace gemlet::media {
namespace {

// Signed bytes are taken as unsigned, as in Pillow. Wider numbers have no agreed range, so theirs is guessed.
VImage as_bytes(VImage image) {
  if (image.format() == VIPS_FORMAT_UCHAR) return image;
  if (image.format() == VIPS_FORMAT_USHORT) return image.msb();
  if (image.format() == VIPS_FORMAT_CHAR) return (image.cast(VIPS_FORMAT_INT) & 255).cast(VIPS_FORMAT_UCHAR);
  image = image.copy_memory();
  if (image.min() < 0 || image.max() > 255) return image.scale();
  return (image * (image.max() <= 1 ? 255 : 1) + 0.5).cast(VIPS_FORMAT_UCHAR);
}

VImage by_profile(const VImage& colours, const VImage& owner) {
  const auto space = colours.bands() == 4 ? VIPS_INTERPRETATION_CMYK : VIPS_INTERPRETATION_sRGB;
  VImage tagged = colours.copy(VImage::option()->set("interpretation", space));
  size_t size = 0;
  const void* profile = owner.get_blob(VIPS_META_ICC_NAME, &size);
  vips_image_set_blob_copy(tagged.get_image(), VIPS_META_ICC_NAME, profile, size);
  return tagged.icc_transform("srgb", VImage::option()->set("embedded", true));
}

// A profile that is absent or broken is ignored, and so is one that is sRGB but for rounding.
VImage as_srgb(const VImage& image) {
  if (image.bands() == 1) return VImage::bandjoin({image, image, image});
  try {
    const VImage sample = ((VImage::identity() * std::vector{1.0, 7.0, 31.0}) & 255).cast(VIPS_FORMAT_UCHAR);
    if (image.bands() == 4 || (by_profile(sample, image) - sample).abs().avg() > 1) return by_profile(image, image);
  } catch (const vips::VError&) {
    vips_error_clear();
  }
  if (image.bands() == 3) return image;
  const VImage paper = image.invert();  // What each ink leaves.
  return ((paper.extract_band(0, VImage::option()->set("n", 3)) * paper[3] + 127.5) / 255).cast(VIPS_FORMAT_UCHAR);
}

VImage as_rgb_or_rgba(VImage image, bool alpha) {
  const auto space = image.interpretation();
  for (const auto other : {VIPS_INTERPRETATION_LAB, VIPS_INTERPRETATION_LABS, VIPS_INTERPRETATION_LABQ})
    if (space == other) image = image.colourspace(VIPS_INTERPRETATION_sRGB);
  image = as_bytes(space == VIPS_INTERPRETATION_XYZ ? image.colourspace(VIPS_INTERPRETATION_sRGB) : image);
  const int colours = image.bands() < 3 ? 1 : space == VIPS_INTERPRETATION_CMYK ? 4 : 3;
  if (image.bands() == colours) return as_srgb(image);
  const VImage rgb = as_srgb(image.extract_band(0, VImage::option()->set("n", colours)));
  return alpha ? rgb.bandjoin(image[colours]) : rgb;
}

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

}  // namespace

Picture render(const std::function<VImage()>& open, bool alpha, Orientation orientation, const Sizing& sizing) {
  constexpr int kRowsAtOnce = 16;
  for (int ground = 255;;) {
    const VImage image = as_rgb_or_rgba(open(), alpha);
    const Size size{image.width(), image.height()};
    const Owned<VipsRegion> region(vips_region_new(image.get_image()), g_object_unref);
    Resizer resizer(size, orientation, sizing.applied_to(size.turned(orientation)));
    Marks marks;
    for (int y = 0; y < size.height; ++y) {
      const VipsRect rows{0, y, size.width, kRowsAtOnce};
      if (y % kRowsAtOnce == 0 && vips_region_prepare(region.get(), &rows) != 0) throw vips::VError();
      const uint8_t* row = VIPS_REGION_ADDR(region.get(), 0, y);
      if (image.bands() == 4) marks.add_row(row, size.width);
      image.bands() == 4 ? resizer.add_row_on(ground, row) : resizer.add_row(row);
    }
    if (ground != 255 || marks.ground() == 255) return resizer.finish();
    ground = marks.ground();
  }
}

}  // namespace gemlet::media
