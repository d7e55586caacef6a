#include <png.h>

#include <algorithm>
#include <new>

#include "media/decoders.h"

namespace gemlet::media {
namespace {

// libpng expects to be left by a long jump, and holds nothing that unwinding through it would lose.
[[noreturn]] void on_error(png_structp png, png_const_charp message) {
  static_cast<const Source*>(png_get_error_ptr(png))->fail_damaged(message);
}

void on_warning(png_structp /*png*/, png_const_charp /*message*/) {}

void on_read(png_structp png, png_bytep out, size_t size) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (size > rest.size()) png_error(png, "it is cut short");
  std::copy_n(rest.data(), size, out);
  rest.remove_prefix(size);
}

struct Decoder {
  explicit Decoder(const Source& source)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, const_cast<Source*>(&source), on_error, on_warning)),
        info(png_create_info_struct(png)) {}
  Decoder(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png;
  png_infop info;
};

// The chunk may come after the pixels, which is too late to learn of it from libpng.
Orientation orientation_of(std::string_view file) {
  for (uint64_t chunk = 8; chunk + 8 <= file.size();) {
    const uint64_t size = png_get_uint_32(reinterpret_cast<png_const_bytep>(&file[chunk]));
    if (file.substr(chunk + 4, 4) == "eXIf") return read_orientation(file.substr(chunk + 8, size));
    chunk += size + 12;
  }
  return {};
}

}  // namespace

void decode_png(const Source& source, RowSink& sink) {
  const Decoder decoder(source);
  png_structp png = decoder.png;
  if (decoder.info == nullptr) throw std::bad_alloc();
  std::string_view rest = source.bytes();
  png_set_read_fn(png, &rest, on_read);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);             // The sink has its own.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Text and profiles are not even inflated.
  png_read_info(png, decoder.info);

  const Size size{static_cast<int>(png_get_image_width(png, decoder.info)),
                  static_cast<int>(png_get_image_height(png, decoder.info))};
  const int passes = png_set_interlace_handling(png);
  if (!sink.begin({size, orientation_of(source.bytes()), passes > 1 ? 3 : 0})) return;

  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  png_read_update_info(png, decoder.info);

  const size_t row_bytes = size_t{3} * size.width;
  const size_t stride = passes > 1 ? row_bytes : 0;
  std::vector<uint8_t> rows(row_bytes + stride * (size.height - 1));
  for (int pass = 1; pass <= passes; ++pass) {
    source.check_stop();
    for (int row = 0; row < size.height; ++row) {
      png_read_row(png, &rows[row * stride], nullptr);
      if (pass == passes) sink.add_row(&rows[row * stride]);
    }
  }
}

}  // namespace gemlet::media
