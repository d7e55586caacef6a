#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "media/decoders.h"

namespace gemlet::media {
namespace {

Orientation orientation_of(const WebPDemuxer* file) {
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(file, "EXIF", 1, &exif) == 0) return {};
  return read_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
}

}  // namespace

void decode_webp(const Source& source, RowSink& sink) {
  const WebPData data{reinterpret_cast<const uint8_t*>(source.bytes().data()), source.bytes().size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &frame) == 0) source.fail_damaged("it is cut short or malformed");

  const Size size{static_cast<int>(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH)),
                  static_cast<int>(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT))};
  constexpr int kHeldPerPixel = 3 + 5;  // The canvas, and what the library keeps of lossless colours or alpha.
  if (!sink.begin({size, orientation_of(file.get()), kHeldPerPixel})) return;

  std::vector<uint8_t> canvas(3 * size.pixels());
  const size_t corner =
      3 * (int64_t{frame.y_offset} * size.width + frame.x_offset);  // The demuxer checks that it fits.
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, &canvas[corner], canvas.size() - corner,
                        3 * size.width) == nullptr) {
    source.fail_damaged("its pixels cannot be decoded");
  }
  sink.add_rows(canvas);
}

}  // namespace gemlet::media
