#include <tiffio.h>
#include <unistd.h>
#include <zlib.h>

#include <array>

#include "media/decode/decode.h"

namespace gemlet::media {
namespace {

VImage load(Reader reader, std::string_view file, int page = 0) {
  constexpr std::array kFormats{"", "jpeg", "png", "webp", "gif", "heif", "tiff"};
  const std::string loader = std::string(kFormats.at(static_cast<int>(reader))) + "load_buffer";
  if (GType type = vips_type_find("VipsOperation", loader.c_str())) vips_operation_block_set(g_type_name(type), 0);
  VImage image;
  VipsBlob* blob = vips_blob_new(nullptr, file.data(), file.size());
  vips::VOption* options = VImage::option()->set("buffer", blob)->set("out", &image);
  vips_area_unref(VIPS_AREA(blob));
  options->set("access", VIPS_ACCESS_SEQUENTIAL)->set("fail_on", VIPS_FAIL_ON_ERROR);
  if (reader == Reader::jpeg || reader == Reader::png) options->set("unlimited", true);  // Warnings, and text chunks.
  if (page > 0) options->set("page", page);
  VImage::call(loader.c_str(), options);
  return image;
}

// libvips skips the checksums, and whatever follows the pixels, which may be the orientation. This gives the file with
// that moved to the front, or nothing if there is none.
std::string mended_png(std::string_view file) {
  const auto number = [&](size_t at) { return GUINT32_FROM_BE(load_unaligned<uint32_t>(&file[at])); };
  size_t pixels = std::string::npos;
  std::string late;
  for (size_t at = 8, size = 0; at + 12 <= file.size(); at += size + 12) {
    size = number(at);
    const std::string_view type = file.substr(at + 4, 4);
    if (type == "IEND" || at + 12 + size > file.size()) break;
    if (type[0] < 'a' && crc32_z(0, reinterpret_cast<const Bytef*>(type.data()), size + 4) != number(at + 8 + size))
      throw std::runtime_error("a checksum is wrong");
    if (type == "IDAT") pixels = std::min(pixels, at);
    if (at > pixels && (type == "eXIf" || type.ends_with("Xt"))) late += file.substr(at, size + 12);
  }
  return late.empty() ? late : std::string(file.substr(0, pixels)).append(late).append(file.substr(pixels));
}

int xmp_orientation(std::string_view xmp) {
  const size_t at = std::min(xmp.find("tiff:Orientation=\""), xmp.find("tiff:Orientation>"));
  const size_t digit = xmp.find_first_of("0123456789", at);
  return digit == std::string::npos ? 1 : xmp[digit] - '0';
}

// As in Pillow: by EXIF, which ImageMagick puts in a PNG as hexadecimal text, or else by XMP.
int orientation_of(const VImage& loaded) {
  VImage image = loaded.copy();
  std::string_view xmp;
  const std::unique_ptr<char*, void (*)(char**)> fields(vips_image_get_fields(image.get_image()), g_strfreev);
  for (char** field = fields.get(); *field != nullptr; ++field) {
    const std::string_view name = *field;
    if (size_t size = 0; name == VIPS_META_XMP_NAME || name.starts_with("heif-mime"))
      xmp = {static_cast<const char*>(image.get_blob(*field, &size)), size};  // Braces evaluate in order.
    if (!name.ends_with("Raw profile type exif") || image.get_typeof(VIPS_META_EXIF_NAME) != 0) continue;
    std::vector<uint8_t> exif;
    int used = 0;
    const char* text = image.get_string(*field);
    std::sscanf(text, "%*s %*d%n", &used);
    for (uint8_t byte = 0; std::sscanf(text += used, "%2hhx%n", &byte, &used) == 1;) exif.push_back(byte);
    vips_image_set_blob_copy(image.get_image(), VIPS_META_EXIF_NAME, exif.data(), exif.size());
  }
  const bool stated = image.get_typeof("exif-ifd0-Orientation") != 0;
  return stated ? vips_image_get_orientation(image.get_image()) : xmp_orientation(xmp);
}

// `held` is for each pixel, if the picture is held whole. Else there are the resizer, and libvips' cached rows.
void add_page(Survey& found, const DecodeJob& job, Size size, Orientation orientation, uint64_t pixel_bytes,
              uint64_t held) {
  if (size.pixels() > kMostPixels || std::min(size.width, size.height) < 1 ||
      std::max(size.width, size.height) > kLongestSide) {
    fail(ErrorKind::media, "is {}x{} pixels, but the limit is {} million, and {} on a side; scale it down", size.width,
         size.height, kMostPixels / 1'000'000, kLongestSide);
  }
  found.length += job.sizing.applied_to(size.turned(orientation)).pixels();
  const uint64_t rows = Resizer::working_bytes(size) + 256 * pixel_bytes * size.width;
  found.working_bytes = std::max(found.working_bytes, size.pixels() * held + rows + 3 * job.sizing.most_pixels());
}

// libvips notes some errors and carries on, with pixels that it has made up.
void send_picture(const Picture& picture, bool strict = true) {
  const std::string_view errors = vips_error_buffer();
  for (const char* sign : {"remature end", "bad Huffman", "instead of RST"})
    strict = strict || errors.find(sign) != std::string::npos;
  if (strict && !errors.empty()) throw vips::VError();
  // libtiff drops a tag that lies past the end, which may be a table or a profile.
  if (library_log.find("IO error during reading") != std::string::npos) throw std::runtime_error("it is cut short");
  send({.kind = Record::picture, .size = picture.size, .bytes = picture.rgb.size()}, picture.rgb.data());
}

template <class T = uint16_t>
T tag(TIFF* tiff, uint32_t name) {
  T value{};
  TIFFGetFieldDefaulted(tiff, name, &value);
  return value;
}

// libtiff lists the pages, since libvips hides a broken list and takes any further band for alpha. It also reads the
// layouts that libvips refuses, such as subsampled colour and tiles in separate planes.
void decode_tiff(const DecodeJob& job, int input, std::string_view file) {
  ::lseek(input, 0, SEEK_SET);
  const std::unique_ptr<TIFF, void (*)(TIFF*)> owner(TIFFFdOpen(input, "", "r"), TIFFCleanup);
  TIFF* tiff = owner.get();
  struct Page {
    int directory;
    Size size;
    Orientation orientation;
  };
  std::vector<Page> pages;
  Survey found;
  for (int directory = 0; directory == 0 || TIFFLastDirectory(tiff) == 0; ++directory) {
    if (tiff == nullptr || (directory > 0 && TIFFReadDirectory(tiff) == 0))
      throw std::runtime_error("it is cut short, or its list of pages cannot be read");
    const Size size{tag<int>(tiff, TIFFTAG_IMAGEWIDTH), tag<int>(tiff, TIFFTAG_IMAGELENGTH)};
    const bool reduced = (tag<uint32_t>(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0;
    if (reduced && directory > 0 && size.pixels() < pages.back().size.pixels()) continue;  // A thumbnail is no page.
    uint16_t code = 1;
    uint32_t length = 0;
    const char* xmp = nullptr;
    if (TIFFGetField(tiff, TIFFTAG_ORIENTATION, &code) == 0 &&
        TIFFGetField(tiff, TIFFTAG_XMLPACKET, &length, &xmp) != 0)
      code = xmp_orientation({xmp, length});
    pages.push_back({directory, size, Orientation::of_exif(code)});
    check_pages(static_cast<int>(pages.size()));
    const int bytes = tag(tiff, TIFFTAG_SAMPLESPERPIXEL) * divide_up(+tag(tiff, TIFFTAG_BITSPERSAMPLE), 8);
    add_page(found, job, size, pages.back().orientation, bytes, 4 + 3 * bytes);
  }
  if (!begin(job, found)) return;

  for (const Page& page : pages) {
    const auto [width, height] = page.size;
    TIFFSetDirectory(tiff, page.directory);
    uint16_t count = 0;
    const uint16_t* extras = nullptr;
    const bool alpha = TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &extras) == 0 || (count > 0 && extras[0] != 0);
    const auto open = [&] {
      VImage image = load(Reader::tiff, file, page.directory);
      vips_error_clear();  // About tags that do not matter.
      return image;
    };
    try {
      send_picture(render(open, alpha, page.orientation, job.sizing));
    } catch (const vips::VError&) {
      vips_error_clear();
      std::vector<uint32_t> rgba(page.size.pixels());
      if (tag(tiff, TIFFTAG_PHOTOMETRIC) == 0 && tag(tiff, TIFFTAG_SAMPLESPERPIXEL) == 1)
        TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE);  // Pillow's guess, if none is stated.
      if (TIFFReadRGBAImageOriented(tiff, width, height, rgba.data(), tag(tiff, TIFFTAG_ORIENTATION), 1) == 0) throw;
      auto image = VImage::new_from_memory(rgba.data(), 4 * rgba.size(), width, height, 4, VIPS_FORMAT_UCHAR);
      if (alpha) image = image.unpremultiply().rint().cast(VIPS_FORMAT_UCHAR);
      send_picture(render([&] { return image; }, alpha, page.orientation, job.sizing));
    }
  }
}

}  // namespace

void decode_pictures(const DecodeJob& job, int input, std::string_view file) {
  vips_error_clear();
  if (job.reader == Reader::tiff) return decode_tiff(job, input, file);
  const bool jpeg = job.reader == Reader::jpeg, heif = job.reader == Reader::heif;
  std::string mended = job.reader == Reader::png ? mended_png(file) : "";
  const VImage header = load(job.reader, mended.empty() ? file : mended);
  const auto has = [&](const char* field) { return header.get_typeof(field) != 0 && header.get_int(field) != 0; };
  const bool in_passes = has("interlaced") || has("jpeg-multiscan");
  // Some cameras leave out the end marker. With one added, any warning means that pixels are missing too.
  if (jpeg && !in_passes && file.find("\xFF\xD9", file.rfind("\xFF\xDA")) == std::string::npos)
    mended = std::string(file) + "\xFF\xD9";

  // libheif obeys a file's own properties, which EXIF and XMP only repeat. Each is a box of nine bytes.
  const bool has_own = heif && std::min(file.find("\0\0\0\tirot", 0, 8), file.find("\0\0\0\timir", 0, 8)) != file.npos;
  const auto orientation = Orientation::of_exif(has_own ? 1 : orientation_of(header));
  const uint64_t bytes = VIPS_IMAGE_SIZEOF_PEL(header.get_image());
  const uint64_t held = job.reader > Reader::png ? 4 + 4 * bytes : in_passes ? 2 * bytes : 0;
  Survey found;
  add_page(found, job, {header.width(), header.height()}, orientation, bytes, held);
  found.working_bytes += heif ? 2 * file.size() : mended.size();
  if (!begin(job, found)) return;
  vips_error_clear();
  const auto open = [&] { return load(job.reader, mended.empty() ? file : mended); };
  send_picture(render(open, /*alpha=*/true, orientation, job.sizing), jpeg ? !mended.empty() : !heif);
}

}  // namespace gemlet::media
