#include "media/video.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "media/ffmpeg.h"

namespace gemlet::media {
namespace {

// A seek starts ffmpeg anew and decodes from the key frame before, which costs about as much as this many frames.
constexpr size_t kFramesPerSeek = 150;

// For each pixel: a few decoded frames, one in RGBA, and that again as a packet. It is a first try, and may be doubled.
constexpr uint64_t kBytesPerFramePixel = 20;

struct FrameList {
  Size size;                    // Of the first frames.
  std::vector<double> seconds;  // When each is shown.
};

// From ffmpeg's list of packets:
//
//   #tb 0: 1/12800
//   #dimensions 0: 1920x1080
//   0,  -1024,  0,  512,  2953, 0x8c2b1a7e, F=0x4     stream, decoding time, time, duration, size, checksum, flags
FrameList read_list(Ffmpeg& ffmpeg, const Source& source, MemoryMeter& memory) {
  constexpr unsigned kDiscarded = 4;  // It lies before the point at which the video was trimmed.
  Size size;
  int tick_numerator = 0;
  int tick_denominator = 1;
  std::vector<double> seconds;
  std::string text;
  for (std::string piece; !(piece = ffmpeg.read(4096)).empty();) {
    text += piece;
    memory.set(2 * sizeof(double) * seconds.size());
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      text[end] = '\0';
      int64_t decoded = 0;
      int64_t shown = 0;
      unsigned flags = 0;
      std::sscanf(text.c_str(), "#tb 0: %d/%d", &tick_numerator, &tick_denominator);
      std::sscanf(text.c_str(), "#dimensions 0: %dx%d", &size.width, &size.height);
      const int fields =
          std::sscanf(text.c_str(), "0, %" SCNd64 ", %" SCNd64 ", %*d, %*d, %*x, F=%x", &decoded, &shown, &flags);
      if (fields < 2 || (flags & kDiscarded) != 0) continue;

      const int64_t ticks = shown == INT64_MIN ? decoded : shown;  // AVI states only the first.
      seconds.push_back(static_cast<double>(ticks) * tick_numerator / std::max(tick_denominator, 1));
      if (std::ssize(seconds) > kMostFrames || std::abs(seconds.back() - seconds.front()) > kLongestSeconds) {
        fail(ErrorKind::media, "{} is past the limit of {} hours or {} frames; give a part of it", source.name(),
             kLongestSeconds / 3600, kMostFrames);
      }
    }
  }
  std::sort(seconds.begin(), seconds.end());
  return {size, std::move(seconds)};
}

// The next PAM picture that ffmpeg writes, if there is a whole one. Both light and dark marks show on grey.
std::optional<Picture> read_frame(Ffmpeg& ffmpeg, const Sizing& sizing, MemoryMeter& memory) {
  std::string header;
  for (std::string byte; !header.ends_with("ENDHDR\n") && !(byte = ffmpeg.read(1)).empty();) header += byte;
  Size size;
  if (std::sscanf(header.c_str(), "P7 WIDTH %d HEIGHT %d", &size.width, &size.height) < 2) return std::nullopt;
  const MemoryMeter::Part working(&memory, Resizer::working_bytes(size));
  Resizer resizer(size, {}, sizing.applied_to(size));
  for (int y = 0; y < size.height; ++y) {
    const std::string row = ffmpeg.read(size_t{4} * size.width);
    if (row.size() < size_t{4} * size.width) return std::nullopt;
    resizer.add_row_on(128, reinterpret_cast<const uint8_t*>(row.data()));
  }
  return resizer.finish();
}

// The frames with these numbers, counted from the first at or after `start`.
void decode_frames(const Source& source, const Sizing& sizing, double start, std::span<const size_t> numbers,
                   uint64_t& limit, std::vector<Picture>& pictures) {
  Ffmpeg::Options for_input{"-reinit_filter", "0"};  // Or a change of size would restart the count.
  if (start > 0) for_input.insert(for_input.end(), {"-ss", fmt::format("{:.6f}", start)});
  std::string filter = "select=0";
  for (const size_t number : numbers) filter += fmt::format("+eq(n\\,{})", number);
  const Ffmpeg::Options for_output{
      "-map",     "0:V:0", "-vf",  filter, "-fps_mode", "passthrough", "-frames:v", std::to_string(numbers.size()),
      "-pix_fmt", "rgba",  "-c:v", "pam",  "-f",        "image2pipe"};
  const size_t earlier = pictures.size();
  MemoryMeter memory = source.meter();
  Ffmpeg::run(source, for_input, for_output, limit, [&](Ffmpeg& ffmpeg) {
    pictures.resize(earlier);
    while (std::optional<Picture> frame = read_frame(ffmpeg, sizing, memory)) pictures.push_back(std::move(*frame));
    return !pictures.empty();
  });
}

std::vector<size_t> spaced_evenly(size_t frames, size_t count) {
  std::vector<size_t> numbers(std::min(count, frames));
  for (size_t index = 0; index < numbers.size(); ++index) numbers[index] = index * frames / numbers.size();
  return numbers;
}

// As transformers does, this goes by the average rate, and drops the part of a period that ends the video.
std::vector<size_t> spaced_at_rate(const std::vector<double>& seconds, size_t count, double per_second) {
  const double span = seconds.back() - seconds.front();
  if (span <= 0) return {0};
  // Some containers round times to a millisecond, which must not move a choice to the frame before.
  const double first_gap = seconds[1] - seconds[0];
  const bool is_exact = std::abs(first_gap * static_cast<double>(seconds.size() - 1) - span) < 1e-6;
  const double slack = 1 + (is_exact ? 1e-9 : 5e-4 / std::max(span, 1.0));
  const double step = static_cast<double>(seconds.size() - 1) / span / per_second;
  const auto periods = std::max<size_t>(1, static_cast<size_t>(static_cast<double>(seconds.size()) / step * slack));
  const size_t taken = std::min(count, periods);
  std::vector<size_t> numbers;
  for (size_t index = 0; index < taken; ++index) {
    const size_t period = index * (periods - 1) / std::max<size_t>(taken - 1, 1);
    numbers.push_back(std::min(seconds.size() - 1, static_cast<size_t>(static_cast<double>(period) * step * slack)));
  }
  return numbers;
}

}  // namespace

std::vector<Frame> read_video(const Source& source, const Sizing& sizing, int count, double per_second,
                              MemoryMeter::Part& memory) {
  const auto stated = load_unaligned<int32_t>(&source.head()[4]);  // ffmpeg does not check it. A stream states -1.
  if (source.format().name == "AVI" && std::cmp_greater(stated, source.size())) source.fail_damaged("it is cut short");
  MemoryMeter list_memory = source.meter();
  FrameList list;
  uint64_t limit = kFfmpegBytes;
  Ffmpeg::run(source, {}, {"-map", "0:V:0", "-c", "copy", "-f", "framecrc"}, limit, [&](Ffmpeg& ffmpeg) {
    list = read_list(ffmpeg, source, list_memory);
    return !list.seconds.empty();
  });
  const std::vector<double>& seconds = list.seconds;
  const std::vector<size_t> wanted =
      per_second > 0 ? spaced_at_rate(seconds, count, per_second) : spaced_evenly(seconds.size(), count);
  std::vector<size_t> numbers = wanted;  // A video slower than the rate shows a frame more than once.
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());

  memory.add(3 * sizing.most_pixels() * wanted.size());
  limit = std::max(limit,
                   kFfmpegBytes + kBytesPerFramePixel * std::clamp<int64_t>(list.size.pixels(), 0, kMostFramePixels));
  std::vector<Picture> pictures;
  if (seconds.size() <= kFramesPerSeek * numbers.size()) {
    decode_frames(source, sizing, 0, numbers, limit, pictures);
  } else {
    for (const size_t number : std::exchange(numbers, {})) {
      const double just_before = number == 0 ? 0 : (seconds[number - 1] + seconds[number]) / 2;
      decode_frames(source, sizing, just_before, std::vector<size_t>{0}, limit, pictures);
      numbers.resize(pictures.size(), number);  // A seek may yield nothing, and its time must then go too.
    }
  }

  std::vector<Frame> frames;
  for (size_t index = 0; index < std::min(pictures.size(), numbers.size()); ++index) {
    constexpr double kRounding = 1e-6;
    const auto second = static_cast<int>(seconds[numbers[index]] - seconds.front() + kRounding);
    frames.insert(frames.end(), std::ranges::count(wanted, numbers[index]) - 1, {pictures[index], second});
    frames.push_back({std::move(pictures[index]), second});
  }
  return frames;
}

}  // namespace gemlet::media
