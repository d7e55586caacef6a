#include <cstdio>  // jpeglib.h needs FILE declared.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <memory>

#include "base/fail.h"
#include "base/numbers.h"
#include "media/decoders.h"
#include "media/limits.h"

namespace gemlet::media {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

const Source& source_of(j_common_ptr state) { return *static_cast<const Source*>(state->client_data); }

// libjpeg expects to be left by a long jump, and holds nothing that unwinding through it would lose.
[[noreturn]] void on_error(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  state->err->format_message(state, message.data());
  source_of(state).fail_damaged(message.data());
}

// For these libjpeg would make up pixels. Cameras cause the other warnings all the time.
void on_message(j_common_ptr state, int /*level*/) {
  const int code = state->err->msg_code;
  const bool lost_scans = code == JWRN_JPEG_EOF && reinterpret_cast<j_decompress_ptr>(state)->progressive_mode != 0;
  if (lost_scans || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) on_error(state);
}

void on_progress(j_common_ptr state) {
  source_of(state).check_stop();
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMostJpegScans) {
    source_of(state).fail_damaged(fmt::format("it has more than {} scans", kMostJpegScans));
  }
}

Orientation orientation_of(const jpeg_decompress_struct& jpeg) {
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) return read_orientation(data);
  }
  return {};
}

// A file of several scans is held as one 16-bit coefficient for each sample.
int held_per_pixel(jpeg_decompress_struct& jpeg) {
  if (jpeg_has_multiple_scans(&jpeg) == 0) return 0;
  int samples = 0;
  for (const jpeg_component_info& component : std::span(jpeg.comp_info, jpeg.num_components)) {
    samples += component.h_samp_factor * component.v_samp_factor;
  }
  return divide_up(2 * samples, jpeg.max_h_samp_factor * jpeg.max_v_samp_factor);
}

// In place. Files hold the inks inverted, after Photoshop's example.
void cmyk_to_rgb(std::span<uint8_t> row) {
  for (size_t pixel = 0; pixel < row.size() / 4; ++pixel) {
    const int white = row[4 * pixel + 3];
    for (size_t ink = 0; ink < 3; ++ink)
      row[3 * pixel + ink] = static_cast<uint8_t>((row[4 * pixel + ink] * white + 127) / 255);
  }
}

}  // namespace

void decode_jpeg(const Source& source, RowSink& sink) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = on_progress};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors), .client_data = const_cast<Source*>(&source)};
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> cleanup(&jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;

  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(source.bytes().data()), source.bytes().size());
  jpeg_save_markers(&jpeg, kExifMarker, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  const Size size{static_cast<int>(jpeg.image_width), static_cast<int>(jpeg.image_height)};
  if (!sink.begin({size, orientation_of(jpeg), held_per_pixel(jpeg)})) return;

  const bool inks = jpeg.num_components == 4;
  jpeg.out_color_space = inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  std::vector<uint8_t> row(size_t{4} * size.width);
  for (uint8_t* data = row.data(); jpeg.output_scanline < jpeg.output_height;) {
    jpeg_read_scanlines(&jpeg, &data, 1);
    if (inks) cmyk_to_rgb(row);
    sink.add_row(data);
  }
}

}  // namespace gemlet::media
