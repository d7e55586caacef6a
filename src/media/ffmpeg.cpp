#include "media/ffmpeg.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"

namespace gemlet::media {

void Ffmpeg::run(const Source& source, const Options& for_input, const Options& for_output, uint64_t& memory,
                 const std::function<bool(Ffmpeg&)>& use) {
  constexpr uint64_t kMostBytes = 4 * kGiB;  // Twice what 8K takes with sixteen reference frames.
  source.descriptor();                       // Its copy takes memory too.
  while (true) {
    if (Ffmpeg ffmpeg(source, for_input, for_output, memory); ffmpeg.finish(use(ffmpeg))) return;
    const uint64_t most = std::min(kMostBytes, source.room() - source.room() / 8);  // `use` may need some.
    if (memory >= kMostBytes) source.fail_too_large(memory);
    memory =
        memory < most ? std::min(2 * memory, most) : 2 * memory;  // The ledger refuses that, and says what to raise.
  }
}

Ffmpeg::Ffmpeg(const Source& source, const Options& for_input, const Options& for_output, uint64_t memory)
    : source_(source), memory_(source.reserve(memory)) {
  const std::string demuxer(source.format().demuxer);
  Options words{"ffmpeg", "-nostdin", "-loglevel", "error", "-threads", "2", "-filter_threads", "1"};
  const auto add = [&](const Options& more) { words.insert(words.end(), more.begin(), more.end()); };
  add({"-protocol_whitelist", "file", "-format_whitelist", demuxer, "-max_pixels", std::to_string(kMostFramePixels)});
  if (demuxer.find(',') == std::string::npos) add({"-f", demuxer});
  for (const Options& part : {for_input, {"-i", "file:/dev/stdin", "-threads", "1"}, for_output, {"pipe:1"}}) add(part);
  try {
    process_.emplace(std::move(words), source.descriptor(), memory);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory)
      fail(ErrorKind::io, "cannot start ffmpeg to read {}: {}", source.name(), error.what());
    fail(ErrorKind::media, "{} ({}) needs ffmpeg, which is not on the PATH; install it with apt or brew", source.name(),
         source.format().name);
  }
}

std::string Ffmpeg::read(size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(process_->read(bytes.data(), size, [this] { source_.check_stop(); }));
  return bytes;
}

bool Ffmpeg::finish(bool usable) {
  const ChildProcess::Ending ending = process_->wait([this] { source_.check_stop(); });
  const std::string log = process_->complaints();
  const auto said = [&](std::string_view words) { return log.find(words) != std::string::npos; };
  const bool has_too_many_pixels = said("exceeds specified max pixel count");
  // It may carry on without a frame for which there was no room, and some of its libraries crash.
  if (!has_too_many_pixels &&
      (says_out_of_memory(log) || said("get_buffer() failed") || ending == ChildProcess::Ending::signal))
    return false;
  // ffmpeg carries on after these, from MP4, WebM, FLAC and BMP. Other complaints are common in files that play well.
  for (const char* sign : {"partial file", "ended prematurely", "decode_frame() failed", "beyond picture", "of colors"})
    if (said(sign)) source_.fail_damaged("a part of it is missing or broken");
  if (ending == ChildProcess::Ending::success && usable) return true;
  if (said("matches no streams")) source_.refuse("has no track of the kind that it was given as");
  if (has_too_many_pixels) {
    fail(ErrorKind::media, "{} is past the limit of {} million pixels for {} files; scale it down", source_.name(),
         kMostFramePixels / 1'000'000, source_.format().name);
  }
  std::string first = log.substr(0, log.find('\n'));
  for (const std::string_view end : {"] ", "/dev/stdin: "})  // Of the "[mp3 @ 0x55d0]" or the input's name in front.
    if (const size_t at = first.rfind(end); at != std::string::npos) first.erase(0, at + end.size());
  source_.fail_damaged("ffmpeg says: " + printable(first));
}

std::string convert_to_png(const Source& source, MemoryMeter& memory) {
  // Of a BMP file, these bytes give where its pixels start, the size of its header, its depth and its compression.
  const std::string& head = source.head();
  const bool bmp = head.starts_with("BM");
  if (bmp && head[10] == 14 + head[14] && head[11] == 0 && head[14] > 12 && head[28] <= 8)
    source.fail_damaged("it has no palette");
  const char* pixels = bmp && head[30] == 3 ? "rgba" : "rgb24";  // Without masks, a fourth byte is padding.
  const Ffmpeg::Options options{"-frames:v", "1", "-pix_fmt", pixels, "-c:v", "png", "-f", "image2pipe"};
  std::string png;
  uint64_t limit = kFfmpegBytes + 4 * source.size();  // The file, its pixels, their conversion and the result.
  Ffmpeg::run(source, {}, options, limit, [&](Ffmpeg& ffmpeg) {
    png.clear();
    for (std::string piece; !(piece = ffmpeg.read(64 * kKiB)).empty(); png += piece)
      memory.set(2 * (png.size() + piece.size()));
    return !png.empty();
  });
  return png;
}

}  // namespace gemlet::media
