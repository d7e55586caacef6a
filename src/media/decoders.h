// One function for each picture format. Each hands over 8-bit RGB as it is decoded.
#pragma once

#include <optional>

#include "media/picture.h"

namespace gemlet::media {

struct PictureHeader {
  Size size;
  Orientation orientation;
  int held_per_pixel = 0;  // Bytes, if the decoder must hold the whole picture before it gives a row.
};

// Checks a picture's size, and resizes its rows.
class RowSink {
 public:
  RowSink(const Source& source, std::optional<Sizing> sizing) : source_(source), sizing_(sizing) {}

  bool begin(const PictureHeader& header);  // Whether to go on to the rows, which it is only with a sizing.
  void add_row(const uint8_t* rgb);
  void add_rows(const std::vector<uint8_t>& rgb);

  const PictureHeader& header() const { return header_; }
  Picture finish() { return resizer_->finish(); }

 private:
  const Source& source_;
  std::optional<Sizing> sizing_;
  PictureHeader header_;
  std::optional<Resizer> resizer_;
};

void decode_jpeg(const Source& source, RowSink& sink);
void decode_png(const Source& source, RowSink& sink);
void decode_webp(const Source& source, RowSink& sink);

// The next picture that ffmpeg writes. False if there is no whole one.
bool decode_ppm(const ByteStream& stream, Orientation orientation, RowSink& sink);

}  // namespace gemlet::media
