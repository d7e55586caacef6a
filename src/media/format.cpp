#include "media/format.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/fail.h"

namespace gemlet::media {
namespace {

using namespace std::string_view_literals;

constexpr Format picture(std::string_view name, Reader reader) { return {name, reader, {}, true}; }
constexpr Format bitmap(std::string_view name, std::string_view demuxer) { return {name, Reader::none, demuxer, true}; }
constexpr Format sound(std::string_view name, std::string_view demuxer, Reader reader = Reader::sound) {
  return {name, reader, demuxer, false, true};
}
constexpr Format film(std::string_view name, std::string_view demuxer) {
  return {name, Reader::none, demuxer, false, true, true};
}

struct Signature {
  std::string_view start;  // '?' stands for any byte.
  Format format;
};

// None of these can name another file or an address, as a playlist can. The first match counts.
constexpr std::array kSignatures{
    Signature{"\xFF\xD8\xFF", picture("JPEG", Reader::jpeg)},
    Signature{"\x89PNG", picture("PNG", Reader::png)},
    Signature{"RIFF????WEBP", picture("WebP", Reader::webp)},
    Signature{"GIF8", {"GIF", Reader::gif, "gif", true, false, true}},
    Signature{"BM??????????????\0\0"sv, bitmap("BMP", "bmp_pipe")},
    Signature{"P5", bitmap("PGM", "pgm_pipe")},
    Signature{"P6", bitmap("PPM", "ppm_pipe")},
    Signature{"II?\0"sv, picture("TIFF", Reader::tiff)},
    Signature{"MM\0"sv, picture("TIFF", Reader::tiff)},
    Signature{"????ftypavi", picture("AVIF", Reader::heif)},
    Signature{"????ftyphe", picture("HEIC", Reader::heif)},
    Signature{"????ftypm?f1", picture("HEIF", Reader::heif)},
    Signature{"RIFF????WAVE", sound("WAV", "wav")},
    Signature{"RIFX????WAVE", sound("WAV", "wav")},
    Signature{"RF64????WAVE", sound("WAV", "wav")},
    Signature{"fLaC", sound("FLAC", "flac")},
    Signature{"ID3", sound("MP3", "mp3,aac,flac")},  // A tag, which the other two may start with as well.
    Signature{"FORM????AIF", sound("AIFF", "aiff")},
    Signature{"caff", sound("CAF", "caf")},
    Signature{"#!AMR", sound("AMR", "amr", Reader::none)},
    Signature{"????ftypM4A", sound("M4A", "mov", Reader::none)},
    Signature{"????ftyp", film("MP4", "mov")},
    Signature{"????moov", film("MOV", "mov")},
    Signature{"????mdat", film("MOV", "mov")},
    Signature{"????wide", film("MOV", "mov")},
    Signature{"\x1A\x45\xDF\xA3", film("WebM", "matroska")},
    Signature{"OggS", {"Ogg", Reader::sound, "ogg", false, true, true}},
    Signature{"RIFF????AVI ", film("AVI", "avi")},
};

constexpr Format kMp3 = sound("MP3", "mp3");
constexpr Format kAac = sound("AAC", "aac", Reader::none);
constexpr Format kApng{"PNG", Reader::png, "apng", true, false, true};
constexpr Format kPdf = picture("PDF", Reader::pdf);

bool matches(std::string_view bytes, std::string_view start) {
  return bytes.size() >= start.size() && std::equal(start.begin(), start.end(), bytes.begin(),
                                                    [](char want, char got) { return want == '?' || want == got; });
}

const Format* find_format(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG") && bytes.find("acTL") != std::string_view::npos) return &kApng;
  for (const Signature& signature : kSignatures)
    if (matches(bytes, signature.start)) return &signature.format;
  if (bytes.find("%PDF-") != std::string_view::npos) return &kPdf;  // Readers allow a preamble.
  // A bare MPEG frame starts with eleven set bits. AAC leaves the two bits of the layer clear.
  if (bytes.size() < 2 || bytes[0] != '\xFF' || static_cast<uint8_t>(bytes[1]) < 0xE0) return nullptr;
  return (bytes[1] & 0x06) == 0 ? &kAac : &kMp3;
}

// By MediaKind.
constexpr std::array kNouns{"picture", "sound", "video"};
constexpr std::array kUsual{"JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP, TIFF or PDF", "WAV, MP3, M4A, FLAC, Ogg or WebM",
                            "MP4, MOV, WebM, AVI or GIF"};

}  // namespace

std::string_view noun_for(MediaKind kind) { return kNouns.at(static_cast<int>(kind)); }

const Format& recognise(std::string_view bytes, MediaKind kind, std::string_view name) {
  if (bytes.empty()) fail(ErrorKind::media, "{} is empty", name);
  const Format* format = find_format(bytes);
  const char* usual = kUsual.at(static_cast<int>(kind));
  if (!format) fail(ErrorKind::media, "{} is not in a known format; give a {} as {}", name, noun_for(kind), usual);
  if (kind == MediaKind::image ? format->picture : kind == MediaKind::audio ? format->sound : format->film)
    return *format;
  const MediaKind found = format->picture ? MediaKind::image : format->film ? MediaKind::video : MediaKind::audio;
  fail(ErrorKind::media, "{} is a {} ({}), but was given as a {}", name, noun_for(found), format->name, noun_for(kind));
}

}  // namespace gemlet::media
