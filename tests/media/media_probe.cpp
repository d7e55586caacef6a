// Shows the Python tests what a file becomes, as arrays on stdout: each a line with its type and shape, then its bytes.
//
//   media_probe image|video|samples|clips|stream|mel FILE [TOKENS | HEIGHTxWIDTH]
#include <fmt/format.h>

#include <cstdio>

#include "gemlet/error.h"
#include "media/mel.h"
#include "media/sound.h"
#include "media/video.h"

namespace gemlet::media {
namespace {

template <class T>
void show(const std::string& type_and_shape, std::span<const T> values) {
  fmt::print("{}\n", type_and_shape);
  std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

void show(const Picture& picture) {
  show<uint8_t>(fmt::format("u1 {} {} 3", picture.size.height, picture.size.width), picture.rgb);
}
void show(std::span<const float> values) { show(fmt::format("f4 {}", values.size()), values); }

void probe(std::string_view what, const char* path, const Sizing& sizing) {
  const Media media{what == "image" ? MediaKind::image : what == "video" ? MediaKind::video : MediaKind::audio, path};
  const Source source(media);
  Decoder decoder;
  MemoryMeter::Part memory(nullptr);
  if (what == "image") {
    decoder.read_pages(source, sizing, [](const Record& record, std::vector<uint8_t> bytes) {
      if (record.kind == Record::survey) fmt::print(stderr, "{}", record.found.working_bytes);
      if (record.kind == Record::text) show<uint8_t>(fmt::format("S{} 1", bytes.size()), bytes);
      if (record.kind == Record::picture) show(Picture{record.size, std::move(bytes)});
    });
  } else if (what == "video") {
    for (const Frame& frame : read_video(source, sizing, 4, /*per_second=*/0, memory)) {
      show<int>("i4 1", {&frame.second, 1});
      show(frame.picture);
    }
  } else if (what == "stream") {
    read_clips(decoder, source, [](int64_t /*first*/, std::span<const float> clip) { show(clip); });
  } else {
    const std::vector<float> samples = read_sound(
        decoder, source, [](int64_t) {}, memory);
    if (what != "clips") return show(what == "mel" ? log_mel(samples) : samples);
    for (const std::span<const float> clip : split_at_pauses(samples)) show(clip);
  }
}

}  // namespace
}  // namespace gemlet::media

int main(int count, char** arguments) {
  if (count < 3) return 2;
  try {
    int first = 70;
    int width = 0;
    if (count > 3) std::sscanf(arguments[3], "%dx%d", &first, &width);
    gemlet::media::probe(arguments[1], arguments[2], {first, {width, first}});
  } catch (const gemlet::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
