// From any colours and depth that libvips gives to opaque 8-bit sRGB.
#include "media/decode/decode.h"
#include "media/marks.h"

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
