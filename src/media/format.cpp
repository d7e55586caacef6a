#include "media/format.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/fail.h"

namespace gemlet::media {
namespace {

using namespace std::string_view_literals;

constexpr Format picture(std::string_view name, std::string_view demuxer = {}) { return {name, demuxer, true}; }
constexpr Format sound(std::string_view name, std::string_view demuxer) { return {name, demuxer, false, true}; }
constexpr Format film(std::string_view name, std::string_view demuxer) { return {name, demuxer, false, true, true}; }

struct Signature {
  std::string_view start;  // '?' stands for any byte.
  Format format;
};

// None of these can name another file or an address, as a playlist can. The first match counts.
constexpr std::array kSignatures{
    Signature{"\xFF\xD8\xFF", picture("JPEG")},
    Signature{"\x89PNG", picture("PNG")},
    Signature{"RIFF????WEBP", picture("WebP")},
    Signature{"GIF8", {"GIF", "gif", true, false, true}},
    Signature{"BM??????????????\0\0"sv, picture("BMP", "bmp_pipe")},
    Signature{"II*\0"sv, picture("TIFF", "tiff_pipe")},
    Signature{"MM\0*"sv, picture("TIFF", "tiff_pipe")},
    Signature{"????ftypavi", picture("AVIF", "mov")},
    Signature{"????ftyphe", {"HEIC"}},
    Signature{"????ftypmif1", {"HEIC"}},
    Signature{"%PDF", {"PDF"}},
    Signature{"RIFF????WAVE", sound("WAV", "wav")},
    Signature{"RF64????WAVE", sound("WAV", "wav")},
    Signature{"fLaC", sound("FLAC", "flac")},
    Signature{"ID3", sound("MP3", "mp3,aac,flac")},  // A tag, which the other two may start with as well.
    Signature{"FORM????AIF", sound("AIFF", "aiff")},
    Signature{"caff", sound("CAF", "caf")},
    Signature{"#!AMR", sound("AMR", "amr")},
    Signature{"????ftypM4A", sound("M4A", "mov")},
    Signature{"????ftyp", film("MP4", "mov")},
    Signature{"????moov", film("MOV", "mov")},
    Signature{"????mdat", film("MOV", "mov")},
    Signature{"????wide", film("MOV", "mov")},
    Signature{"\x1A\x45\xDF\xA3", film("WebM", "matroska")},
    Signature{"OggS", film("Ogg", "ogg")},
    Signature{"RIFF????AVI ", film("AVI", "avi")},
};

constexpr Format kMp3 = sound("MP3", "mp3");
constexpr Format kAac = sound("AAC", "aac");

bool matches(std::string_view bytes, std::string_view start) {
  return bytes.size() >= start.size() && std::equal(start.begin(), start.end(), bytes.begin(),
                                                    [](char want, char got) { return want == '?' || want == got; });
}

const Format* find_format(std::string_view bytes) {
  for (const Signature& signature : kSignatures) {
    if (matches(bytes, signature.start)) return &signature.format;
  }
  // A bare MPEG frame starts with eleven set bits. AAC leaves the two bits of the layer clear.
  if (bytes.size() < 2 || bytes[0] != '\xFF' || static_cast<uint8_t>(bytes[1]) < 0xE0) return nullptr;
  return (bytes[1] & 0x06) == 0 ? &kAac : &kMp3;
}

std::string_view usual_formats(MediaKind kind) {
  return kind == MediaKind::image   ? "JPEG, PNG, WebP, GIF, BMP or TIFF"
         : kind == MediaKind::audio ? "WAV, MP3, M4A, FLAC, Ogg or WebM"
                                    : "MP4, MOV, WebM, AVI or GIF";
}

}  // namespace

std::string_view noun_for(MediaKind kind) {
  return kind == MediaKind::image ? "picture" : kind == MediaKind::audio ? "sound" : "video";
}

const Format& recognise(std::string_view bytes, MediaKind kind, std::string_view name) {
  if (bytes.empty()) fail(ErrorKind::media, "{} is empty", name);
  const Format* format = find_format(bytes);
  if (format == nullptr) {
    fail(ErrorKind::media, "{} is not in a known format; give a {} as {}", name, noun_for(kind), usual_formats(kind));
  }
  if (kind == MediaKind::image ? format->picture : kind == MediaKind::audio ? format->sound : format->film)
    return *format;
  if (!format->picture && !format->sound) {
    fail(ErrorKind::media, "{} is in {} format, which is not read; convert it to {}", name, format->name,
         usual_formats(kind));
  }
  const MediaKind found = format->picture ? MediaKind::image : format->film ? MediaKind::video : MediaKind::audio;
  fail(ErrorKind::media, "{} is a {} ({}), but was given as a {}", name, noun_for(found), format->name, noun_for(kind));
}

}  // namespace gemlet::media
