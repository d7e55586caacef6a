#include "media/ffmpeg.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/fail.h"
#include "media/limits.h"

namespace gemlet::media {
namespace {

constexpr size_t kLongestComplaint = 200;

using Stream = std::unique_ptr<FILE, int (*)(FILE*)>;

// A pipe would not do: MP4 files often have their index at the end.
Stream as_nameless_file(std::string_view bytes) {
#ifdef __linux__
  Stream file(::fdopen(::memfd_create("media", MFD_CLOEXEC), "w+"), std::fclose);
#else
  Stream file(std::tmpfile(), std::fclose);
#endif
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) < bytes.size() || std::fflush(file.get()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  return file;
}

std::vector<std::string> command(const Format& format, const Ffmpeg::Options& for_input,
                                 const Ffmpeg::Options& for_output) {
  std::vector<std::string> words{"ffmpeg", "-nostdin", "-loglevel", "error", "-threads", "2", "-filter_threads", "1"};
  words.insert(words.end(), {"-protocol_whitelist", "file", "-format_whitelist", std::string(format.demuxer)});
  if (format.demuxer.find(',') == std::string_view::npos)
    words.insert(words.end(), {"-f", std::string(format.demuxer)});
  words.insert(words.end(), {"-max_pixels", std::to_string(kMostFramePixels)});
  words.insert(words.end(), for_input.begin(), for_input.end());
  words.insert(words.end(), {"-i", "file:/dev/stdin", "-threads", "1"});
  words.insert(words.end(), for_output.begin(), for_output.end());
  words.emplace_back("pipe:1");
  return words;
}

// Less the "[mp3 @ 0x55d0]" or the input's name in front, and less whatever a terminal might obey.
std::string first_complaint(std::string_view log) {
  log = log.substr(0, log.find('\n'));
  for (const std::string_view prefix_end : {"] ", "/dev/stdin: "}) {
    if (const size_t at = log.rfind(prefix_end); at != std::string_view::npos)
      log.remove_prefix(at + prefix_end.size());
  }
  std::string text(log.substr(0, kLongestComplaint));
  std::erase_if(text, [](unsigned char c) { return c < ' ' || c > '~'; });
  return text.empty() ? "nothing in it can be decoded" : text;
}

}  // namespace

Ffmpeg::Ffmpeg(const Source& source, const Options& for_input, const Options& for_output) : source_(source) {
  const auto check = [&source, deadline = std::chrono::steady_clock::now() + kFfmpegTime] {
    source.check_stop();
    if (std::chrono::steady_clock::now() < deadline) return;
    fail(ErrorKind::media, "ffmpeg took over {} minutes to read {}; give a shorter or smaller file",
         kFfmpegTime.count(), source.name());
  };
  try {
    const Stream copy = source.file() ? Stream(nullptr, std::fclose) : as_nameless_file(source.bytes());
    const int input = copy ? ::fileno(copy.get()) : source.file()->descriptor();
    ::lseek(input, 0, SEEK_SET);  // On macOS the child shares the position.
    process_.emplace(command(source.format(), for_input, for_output), input, check);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) {
      fail(ErrorKind::io, "cannot start ffmpeg to read {}: {}", source.name(), error.what());
    }
    fail(ErrorKind::media,
         "{} ({}) needs ffmpeg, which is not on the PATH; install it (apt install ffmpeg, or brew install ffmpeg). "
         "JPEG, PNG, WebP and plain WAV work without it",
         source.name(), source.format().name);
  }
}

ByteStream Ffmpeg::output() {
  return [this](std::span<uint8_t> out) { return process_->read(out); };
}

void Ffmpeg::finish(bool usable) {
  const bool succeeded = process_->wait();
  const auto said = [&](std::string_view words) { return process_->complaints().find(words) != std::string::npos; };
  // ffmpeg carries on after these, from MP4, WebM and FLAC. Other complaints are common in files that play well.
  if (said("partial file") || said("File ended prematurely") || said("decode_frame() failed")) {
    source_.fail_damaged("a part of it is missing");
  }
  if (succeeded && usable) return;
  if (said("matches no streams"))
    fail(ErrorKind::media, "{} has no track of the kind that it was given as", source_.name());
  if (said("exceeds specified max pixel count")) {
    fail(ErrorKind::media, "{} is past the limit of {} million pixels for {} files; scale it down", source_.name(),
         kMostFramePixels / 1'000'000, source_.format().name);
  }
  source_.fail_damaged("ffmpeg says: " + first_complaint(process_->complaints()));
}

}  // namespace gemlet::media
