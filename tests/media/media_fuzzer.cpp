// The parsers that are gemlet's own, and what it does with the output of the picture libraries. It never starts ffmpeg.
#include "gemlet/error.h"
#include "media/decoders.h"
#include "media/wav.h"

namespace gemlet::media {
namespace {

const Sizing kOneCell{.exact = {kCell, kCell}};

void read_as_picture(const Media& media) {
  const Source source(media);
  if (source.format().demuxer.empty() && picture_working_bytes(source, kOneCell) < 1'000'000)
    read_picture(source, kOneCell);
}

void read_as_wav(std::string_view bytes) {
  const Media media{.kind = MediaKind::audio, .bytes = std::string("RIFF....WAVE").append(bytes)};
  const Source source(media);
  WavReader wav(source, stream_of(source.bytes()));
  while (wav.is_plain() && !wav.read_mono().empty()) {
  }
}

void read_as_ppm(std::string_view bytes) {
  const Media media{.bytes = "GIF8"};
  const Source source(media);
  RowSink sink(source, kOneCell);
  decode_ppm(stream_of(bytes), read_orientation(bytes), sink);
}

template <class Read, class Input>
void attempt(Read read, const Input& input) {
  try {
    read(input);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::media) throw;
  }
}

}  // namespace
}  // namespace gemlet::media

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gemlet::media;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  attempt(read_as_picture, gemlet::Media{.bytes = std::string(bytes)});
  attempt(read_as_wav, bytes);
  attempt(read_as_ppm, bytes);
  return 0;
}
