#include <poppler.h>

#include <cerrno>
#include <cstring>

#include "media/decode/decode.h"

namespace gemlet::media {
namespace {

// Poppler holds each picture of a page whole. Their sizes are stated outside the compressed parts of the file.
uint64_t drawing_bytes(std::string_view file) {
  const auto largest = [&](std::string_view key) {
    int64_t most = 0;
    for (size_t at = file.find(key); at != file.npos; at = file.find(key, at + 1))
      most = std::max<int64_t>(most, std::strtol(std::string(file.substr(at + key.size(), 8)).c_str(), nullptr, 10));
    return most;
  };
  const uint64_t pixels = std::min(largest("/Width") * largest("/Height"), kMostPixels);
  return std::max(256 * kMiB, pixels * (file.find("/JPXDecode") == file.npos ? 5 : 24));  // JPEG 2000 works in int32.
}

// Poppler logs what it leaves out of a page. Its other complaints are common in files that look right.
void check_log(int page) {
  const auto logged = [](const char* words) { return library_log.find(words) != std::string::npos; };
  if (logged("Missing language pack"))
    fail(ErrorKind::media, "has Chinese, Japanese or Korean text that needs the package poppler-data; install it");
  if (logged("Couldn't find a font for"))
    fail(ErrorKind::media, "names a font that it does not hold, and this system has none; install fontconfig");
  for (const char* sign : {"flate stream", "Weird page contents", "contents object", "JPX Stream."})
    if (logged(sign)) throw std::runtime_error(fmt::format("a part of page {} cannot be decoded", page));
  library_log.clear();
}

void send_page(PopplerPage* page, int number, Size size, double width, double height) {
  cairo_surface_t* surface = cairo_image_surface_create(CAIRO_FORMAT_RGB24, size.width, size.height);
  cairo_t* pen = cairo_create(surface);
  cairo_set_source_rgb(pen, 1, 1, 1);
  cairo_paint(pen);
  cairo_scale(pen, size.width / width, size.height / height);
  poppler_page_render(page, pen);
  if (errno == ENOMEM) throw std::bad_alloc();  // It leaves out a picture for which there is no room.
  if (cairo_status(pen) != CAIRO_STATUS_SUCCESS) throw std::runtime_error(cairo_status_to_string(cairo_status(pen)));
  cairo_destroy(pen);
  const auto* pixels = reinterpret_cast<const uint32_t*>(cairo_image_surface_get_data(surface));
  std::vector<uint8_t> rgb(3 * size.pixels());
  for (size_t at = 0; at < rgb.size(); ++at) rgb[at] = static_cast<uint8_t>(pixels[at / 3] >> (16 - at % 3 * 8));
  cairo_surface_destroy(surface);

  g_autofree char* found = poppler_page_get_text(page);
  g_autofree char* text = g_strstrip(g_utf8_make_valid(found != nullptr ? found : "", -1));
  check_log(number);
  if (std::strlen(text) > kMiB) fail(ErrorKind::media, "has more than the limit of 1 MiB of text on page {}", number);
  send({.kind = Record::picture, .size = size, .bytes = rgb.size()}, rgb.data());
  if (*text != '\0') send({.kind = Record::text, .bytes = std::strlen(text)}, text);
}

}  // namespace

void decode_pdf(const DecodeJob& job, std::string_view file) {
  // Poppler would draw what is left of a file, or an earlier revision of it.
  const size_t end = file.rfind("%%EOF");
  if (end == file.npos || file.find(" obj", end) != file.npos) throw std::runtime_error("it is cut short");
  g_autoptr(GBytes) bytes = g_bytes_new_static(file.data(), file.size());
  GError* error = nullptr;
  const Owned<PopplerDocument> document(poppler_document_new_from_bytes(bytes, nullptr, &error), g_object_unref);
  if (g_error_matches(error, POPPLER_ERROR, POPPLER_ERROR_ENCRYPTED) != 0)
    fail(ErrorKind::media, "is a PDF that is protected by a password; save a copy without one");
  const int pages = document ? poppler_document_get_n_pages(document.get()) : 0;
  if (pages < 1) throw std::runtime_error("no page can be found in it");
  check_pages(pages);

  Survey found{0, drawing_bytes(file)};
  for (const bool drawing : {false, true}) {
    for (int index = 0; index < pages; ++index) {
      const Owned<PopplerPage> page(poppler_document_get_page(document.get(), index), g_object_unref);
      double width = 0, height = 0;  // In points.
      if (page) poppler_page_get_size(page.get(), &width, &height);
      if (!(width >= 1 && height >= 1 && width + height < 1e7))
        throw std::runtime_error(fmt::format("page {} cannot be found, or has no size", index + 1));
      const Size size = job.sizing.applied_to({static_cast<int>(100 * width), static_cast<int>(100 * height)});
      found.length += size.pixels();
      if (drawing) send_page(page.get(), index + 1, size, width, height);
    }
    if (!drawing && !begin(job, found)) return;
    library_log.clear();
  }
}

}  // namespace gemlet::media
