#include "media/ffmpeg.h"

#include <unistd.h>

#include <system_error>

#include "base/fail.h"

namespace gemlet::media {

Ffmpeg::Ffmpeg(const Source& source, const Options& for_input, const Options& for_output) : source_(source) {
  const std::string demuxer(source.format().demuxer);
  Options words{"ffmpeg", "-nostdin", "-loglevel", "error", "-threads", "2", "-filter_threads", "1"};
  const auto add = [&](const Options& more) { words.insert(words.end(), more.begin(), more.end()); };
  add({"-protocol_whitelist", "file", "-format_whitelist", demuxer, "-max_pixels", std::to_string(kMostFramePixels)});
  if (demuxer.find(',') == std::string::npos) add({"-f", demuxer});
  for (const Options& part : {for_input, {"-i", "file:/dev/stdin", "-threads", "1"}, for_output, {"pipe:1"}}) add(part);
  try {
    ::lseek(source.descriptor(), 0, SEEK_SET);  // On macOS the child shares the position.
    process_.emplace(std::move(words), source.descriptor());
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory)
      fail(ErrorKind::io, "cannot start ffmpeg to read {}: {}", source.name(), error.what());
    fail(ErrorKind::media, "{} ({}) needs ffmpeg, which is not on the PATH; install it with apt or brew", source.name(),
         source.format().name);
  }
}

std::string Ffmpeg::read(size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(process_->read(bytes.data(), size, source_));
  return bytes;
}

void Ffmpeg::finish(bool usable) {
  const bool succeeded = process_->wait(source_);
  const std::string log = process_->complaints();
  const auto said = [&](std::string_view words) { return log.find(words) != std::string::npos; };
  // ffmpeg carries on after these, from MP4, WebM, FLAC and BMP. Other complaints are common in files that play well.
  for (const char* sign : {"partial file", "ended prematurely", "decode_frame() failed", "beyond picture", "of colors"})
    if (said(sign)) source_.fail_damaged("a part of it is missing or broken");
  if (succeeded && usable) return;
  if (said("matches no streams")) source_.refuse("has no track of the kind that it was given as");
  if (said("exceeds specified max pixel count")) {
    fail(ErrorKind::media, "{} is past the limit of {} million pixels for {} files; scale it down", source_.name(),
         kMostFramePixels / 1'000'000, source_.format().name);
  }
  std::string first = log.substr(0, log.find('\n'));
  for (const std::string_view end : {"] ", "/dev/stdin: "})  // Of the "[mp3 @ 0x55d0]" or the input's name in front.
    if (const size_t at = first.rfind(end); at != std::string::npos) first.erase(0, at + end.size());
  source_.fail_damaged("ffmpeg says: " + printable(first));
}

std::string convert_to_png(const Source& source) {
  // Of a BMP file, these bytes give where its pixels start, the size of its header, its depth and its compression.
  const std::string& head = source.head();
  const bool bmp = head.starts_with("BM");
  if (bmp && head[10] == 14 + head[14] && head[11] == 0 && head[14] > 12 && head[28] <= 8)
    source.fail_damaged("it has no palette");
  const char* pixels = bmp && head[30] == 3 ? "rgba" : "rgb24";  // Without masks, a fourth byte is padding.
  Ffmpeg ffmpeg(source, {}, {"-frames:v", "1", "-pix_fmt", pixels, "-c:v", "png", "-f", "image2pipe"});
  std::string png;
  for (std::string piece; !(piece = ffmpeg.read(kMiB)).empty();) png += piece;
  ffmpeg.finish(!png.empty());
  return png;
}

}  // namespace gemlet::media
