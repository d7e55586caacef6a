#include <sndfile.h>
#include <soxr.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <numeric>

#include "media/decode/decode.h"

namespace gemlet::media {
namespace {

using namespace std::string_view_literals;

// Searches a mapped file from its second byte on, and leaves little of it in this process's memory.
bool holds_later(std::string_view file, std::string_view wanted) {
  for (size_t at = 0; at < file.size(); at += kMiB) {
    const std::string_view part = file.substr(at, kMiB + wanted.size());
    const bool found = part.find(wanted, 1) != std::string_view::npos;
    ::madvise(const_cast<char*>(part.data()), part.size(), MADV_DONTNEED);
    if (found) return true;
  }
  return false;
}

// Both libsndfile and ffmpeg read what there is, whatever the header says.
bool is_cut_short(std::string_view file) {
  const auto number = [&](size_t at, size_t bytes, bool big_endian = true) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= file.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(file[at + (big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  if (file.starts_with("RF64")) return number(28, 8, false) > file.size();
  if (file.starts_with("OggS")) {  // A page starts with 27 bytes, the last of which counts the sizes that follow.
    const size_t sizes = file.rfind("OggS") + 27;
    size_t end = sizes + number(sizes - 1, 1);
    for (size_t index = 0; index < number(sizes - 1, 1); ++index) end += number(sizes + index, 1);
    return end > file.size();
  }
  const bool caf = file.starts_with("caff");
  if (!caf && !file.starts_with("RIF") && !file.starts_with("FORM")) return false;
  for (size_t at = caf ? 8 : 12, head = caf ? 12 : 8; at + head <= file.size();) {  // Chunks: a name, a size, and data.
    const uint64_t size = number(at + 4, head - 4, !file.starts_with("RIFF"));
    if (size >= 0x7F000000) break;  // Recorders that cannot go back write various sizes above this.
    if (file.substr(at, 4) == "data" || file.substr(at, 4) == "SSND") return at + head + size > file.size();
    at += head + round_up(size, caf ? 1 : 2);
  }
  return false;
}

}  // namespace

bool decode_sound(const DecodeJob& job, int input, std::string_view file) {
  if (job.raw_rate > 0) file = {};  // No header says anything of it.
  if (is_cut_short(file)) throw std::runtime_error("it is cut short");
  if (file.starts_with("OggS") && holds_later(file, "OggS\0\2"sv)) return false;  // Several streams.
  ::lseek(input, 0, SEEK_SET);
  SF_INFO info{.samplerate = job.raw_rate, .channels = job.raw_channels};
  if (job.raw_rate > 0) info.format = SF_FORMAT_RAW | SF_FORMAT_FLOAT;
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound(sf_open_fd(::dup(input), SFM_READ, &info, 1), sf_close);
  if (!sound) return false;
  if (info.channels > kMostChannels || info.samplerate < kLowestRate || info.samplerate > kHighestRate) {
    fail(ErrorKind::media, "has {} channels at {} Hz, but the limits are 1 to {} channels and {} to {} Hz",
         info.channels, info.samplerate, kMostChannels, kLowestRate, kHighestRate);
  }
  if (info.frames == 0) return false;  // As recorders that cannot go back may state.
  // Without a tag that counts its frames, an MP3 file's length is a guess, at which libsndfile stops.
  const bool mpeg = (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
  const bool guess = mpeg && !holds_later(file, "Xing\0\0"sv) && !holds_later(file, "Info\0\0"sv);
  const bool known = !file.empty() && !guess && info.frames < INT64_MAX / kSampleRate;
  if (!begin(job, {known && !mpeg ? info.frames * kSampleRate / info.samplerate : 0})) return true;

  constexpr int kPiece = 4096;
  const soxr_quality_spec_t flat = soxr_quality_spec(SOXR_HQ, SOXR_ROLLOFF_NONE);
  soxr_t created = soxr_create(info.samplerate, kSampleRate, 1, nullptr, nullptr, &flat, nullptr);
  const std::unique_ptr<soxr, void (*)(soxr_t)> resampler(created, soxr_delete);
  std::vector<float> frames(kPiece * info.channels), mono(kPiece), out(32 * kPiece);
  int64_t total = 0;
  for (size_t count = 1, made = 0; count > 0 || made > 0; total += static_cast<int64_t>(count)) {
    count = sf_readf_float(sound.get(), frames.data(), kPiece);
    if (sf_error(sound.get()) != 0) throw std::runtime_error(sf_strerror(sound.get()));
    for (size_t frame = 0; frame < count; ++frame) {
      const float* first = &frames[frame * info.channels];
      mono[frame] = std::accumulate(first, first + info.channels, 0.0F) / static_cast<float>(info.channels);
      if (!(std::abs(mono[frame]) < 1e6F)) throw std::runtime_error("a sample is not a number, or far too large");
    }
    soxr_process(resampler.get(), count > 0 ? mono.data() : nullptr, count, nullptr, out.data(), out.size(), &made);
    send({.kind = Record::samples, .bytes = made * sizeof(float)}, out.data());
  }
  if (known && total < info.frames) throw std::runtime_error("it is cut short");
  return !mpeg || file.size() - ::lseek(input, 0, SEEK_CUR) <= 256;  // More is left if two files were joined.
}

}  // namespace gemlet::media
