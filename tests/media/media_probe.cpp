// Shows the Python tests what a file becomes, as arrays on stdout: each a line with its type and shape, then its bytes.
//
//   media_probe image|video|samples|clips|mel FILE [TOKENS]
#include <fmt/core.h>

#include <cstdio>

#include "base/machine.h"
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
  if (what == "image") {
    const uint64_t before = peak_resident_bytes();
    show(read_picture(source, sizing));
    fmt::print(stderr, "{} {}", picture_working_bytes(source, sizing), peak_resident_bytes() - before);
  } else if (what == "video") {
    for (const Frame& frame : read_video(source, sizing, 4)) {
      show<int>("i4 1", {&frame.second, 1});
      show(frame.picture);
    }
  } else {
    const std::vector<float> samples = read_sound(source, [](int64_t) {});
    if (what != "clips") return show(what == "mel" ? log_mel(samples) : samples);
    for (const std::span<const float> clip : split_at_pauses(samples)) show(clip);
  }
}

}  // namespace
}  // namespace gemlet::media

int main(int count, char** arguments) {
  if (count < 3) return 2;
  try {
    gemlet::media::probe(arguments[1], arguments[2], {count > 3 ? std::stoi(arguments[3]) : 70});
  } catch (const gemlet::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
