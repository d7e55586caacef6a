#include "media/picture.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/numbers.h"
#include "media/decoders.h"
#include "media/ffmpeg.h"
#include "media/limits.h"

namespace gemlet::media {
namespace {

void decode_with_ffmpeg(const Source& source, RowSink& sink) {
  constexpr uint32_t kCompressionTag = 0x103;
  const bool tiff = source.format().name == "TIFF";
  const uint32_t compression = tiff ? read_tiff_tag(source.bytes(), kCompressionTag) : 0;
  if (compression == 6 || compression == 7) {  // ffmpeg gives one flat colour for these, and no complaint.
    fail(ErrorKind::media, "{} is a TIFF file with JPEG compression, which is not read; convert it to JPEG or PNG",
         source.name());
  }

  // Only some versions of ffmpeg turn a TIFF file, so none is let to.
  Ffmpeg::Options for_input;
  if (tiff) for_input.emplace_back("-noautorotate");
  Ffmpeg ffmpeg(source, for_input, {"-frames:v", "1", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe"});
  const bool whole = decode_ppm(ffmpeg.output(), tiff ? read_orientation(source.bytes()) : Orientation(), sink);
  ffmpeg.finish(whole);
}

void decode(const Source& source, RowSink& sink) {
  const std::string_view format = source.format().name;
  if (format == "JPEG") return decode_jpeg(source, sink);
  if (format == "PNG") return decode_png(source, sink);
  if (format == "WebP") return decode_webp(source, sink);
  decode_with_ffmpeg(source, sink);
}

}  // namespace

Size Sizing::applied_to(Size original) const {
  if (exact.pixels() > 0) return exact;
  const double factor = std::sqrt(static_cast<double>(most_pixels()) / static_cast<double>(original.pixels()));
  const int columns = static_cast<int>(factor * original.width / kCell);
  const int rows = static_cast<int>(factor * original.height / kCell);
  if (rows == 0) return {kCell * std::min(original.width / original.height, tokens), kCell};
  if (columns == 0) return {kCell, kCell * std::min(original.height / original.width, tokens)};
  return {kCell * columns, kCell * rows};
}

bool RowSink::begin(const PictureHeader& header) {
  const Size size = header.size;
  if (size.width <= 0 || size.height <= 0) source_.fail_damaged("it has no pixels");
  if (size.pixels() > kMostPixels || std::max(size.width, size.height) > kLongestSide) {
    fail(ErrorKind::media, "{} is {}x{} pixels, but the limit is {} million, and {} on a side; scale it down",
         source_.name(), size.width, size.height, kMostPixels / 1'000'000, kLongestSide);
  }
  header_ = header;
  if (sizing_) resizer_.emplace(size, header.orientation, sizing_->applied_to(size.turned(header.orientation)));
  return sizing_.has_value();
}

void RowSink::add_row(const uint8_t* rgb) {
  source_.check_stop();
  resizer_->add_row(rgb);
}

void RowSink::add_rows(const std::vector<uint8_t>& rgb) {
  for (size_t start = 0; start < rgb.size(); start += size_t{3} * header_.size.width) add_row(&rgb[start]);
}

Picture read_picture(const Source& source, const Sizing& sizing) {
  RowSink sink(source, sizing);
  decode(source, sink);
  return sink.finish();
}

uint64_t picture_working_bytes(const Source& source, const Sizing& sizing) {
  const uint64_t result = 3 * sizing.most_pixels();
  // A few bytes can state the largest picture, so ffmpeg is allowed for that.
  if (!source.format().demuxer.empty()) return result + kFfmpegBytes + 10 * kMostFramePixels + source.bytes().size();
  RowSink sink(source, std::nullopt);
  decode(source, sink);
  const PictureHeader& header = sink.header();
  // The resizer's ring has four rows in every kCell at most. The last term covers its tables and the decoder's rows.
  const uint64_t pixels = header.size.pixels();
  return result + pixels * header.held_per_pixel + pixels * 3 * 4 / kCell +
         256 * (header.size.width + header.size.height);
}

}  // namespace gemlet::media
