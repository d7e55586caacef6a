// Properties that hold for any input. The Python tests beside this compare with other programs.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "gemlet/error.h"
#include "gemlet/limits.h"
#include "media/raw.h"
#include "media/sound.h"
#include "os/output_file.h"
#include "support/errors.h"

namespace gemlet::media {
namespace {

std::vector<float> noise(size_t count, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<float> samples(count);
  for (float& sample : samples) sample = static_cast<float>(random() % 2001) / 1000 - 1;
  return samples;
}

TEST(Sizing, GivesWholeCellsWithinTheBudget) {
  EXPECT_EQ(Sizing{280}.applied_to({1920, 1080}), (Size{1056, 576}));
  EXPECT_EQ(Sizing{1120}.applied_to({1920, 1080}), (Size{2112, 1200}));
  EXPECT_EQ(Sizing{280}.applied_to({64, 64}), (Size{768, 768}));
  EXPECT_TRUE(rc::check([] {
    const Sizing sizing{*rc::gen::element(70, 140, 280, 560, 1120)};
    const Size size = sizing.applied_to({*rc::gen::inRange(1, 65'536), *rc::gen::inRange(1, 300)});
    RC_ASSERT(size.pixels() > 0 && size.pixels() <= sizing.most_pixels());
    RC_ASSERT(size.width % kCell == 0 && size.height % kCell == 0);
  }));
}

TEST(Resizer, KeepsAFlatColourAtAnySizeAndOrientation) {
  EXPECT_TRUE(rc::check([] {
    const auto side = rc::gen::inRange(1, 80);
    const auto coin = rc::gen::arbitrary<bool>();
    const Size stored{*side, *side};
    Resizer resizer(stored, {*coin, *coin, *coin}, {*side, *side});
    const std::vector<uint8_t> row(size_t{3} * stored.width, 77);
    for (int y = 0; y < stored.height; ++y) resizer.add_row(row.data());
    const Picture picture = resizer.finish();
    RC_ASSERT(std::ranges::count(picture.rgb, 77) == 3 * picture.size.pixels());
  }));
}

TEST(Clips, CoverTheSoundAndAreNeverTooLongOrTiny) {
  const std::vector<float> sound = noise(100 * kSampleRate, 2);
  for (const size_t size : {kLongestClip, kLongestClip + 1, 2 * kLongestClip + 7, 100 * kSampleRate}) {
    const float* next = sound.data();
    for (const std::span<const float> clip : split_at_pauses(std::span(sound).first(size))) {
      EXPECT_EQ(clip.data(), next);
      EXPECT_GE(clip.size(), kSampleRate);
      EXPECT_LE(clip.size(), kLongestClip);
      next += clip.size();
    }
    EXPECT_EQ(next, sound.data() + size);
  }
}

Media red_pixel() {
  using namespace std::string_literals;
  return {.bytes = "GIF89a\1\0\1\0\x80\0\0\xFF\0\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"s};
}

// The pixels, or nothing if the file is refused or the reading is stopped, which is then of that kind.
std::vector<uint8_t> pixels_of(Decoder& decoder, const Media& media, ErrorKind kind = ErrorKind::media) {
  std::vector<uint8_t> rgb;
  try {
    const Source source(media, [kind] { return kind == ErrorKind::cancelled; });
    decoder.read_pages(source, {.exact = {1, 1}},
                       [&](const Record&, std::vector<uint8_t> got) { rgb = std::move(got); });
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
  }
  return rgb;
}

const std::vector<uint8_t> kRed{255, 0, 0};

TEST(Decoder, GoesOnAfterItIsStoppedOrGivenADamagedFile) {
  Decoder decoder;
  EXPECT_EQ(pixels_of(decoder, red_pixel()), kRed);
  EXPECT_TRUE(pixels_of(decoder, red_pixel(), ErrorKind::cancelled).empty());
  std::minstd_rand random(1);
  for (int round = 0; round < 12; ++round) {
    Media damaged = red_pixel();
    damaged.bytes[4 + random() % (damaged.bytes.size() - 4)] ^= static_cast<char>(1 << random() % 4);
    pixels_of(decoder, damaged);
    EXPECT_EQ(pixels_of(decoder, red_pixel()), kRed);
  }
}

TEST(Decoder, AReceiverThatWaitsHoldsUpNoOtherFile) {
  Decoder decoder;
  const Media media = red_pixel();
  std::vector<uint8_t> other;
  decoder.read_pages(Source(media), {70}, [&](const Record& record, const auto& /*bytes*/) {
    if (record.kind == Record::picture) std::thread([&] { other = pixels_of(decoder, media); }).join();
  });
  EXPECT_EQ(other, kRed);
}

TEST(Decoder, HoldsItsMemoryOnlyWhileItWorks) {
  const auto ledger = MemoryLedger::make(kDecoderBytes + 4 * kMiB, /*share=*/0);
  Decoder decoder;
  const Media media = red_pixel();
  const auto read = [&](int tokens) {
    uint64_t held = 0;
    decoder.read_pages(Source(media, {}, ledger->open_account()), {tokens},
                       [&](const Record& /*record*/, const auto& /*bytes*/) { held = ledger->figures().requests; });
    return held;
  };
  EXPECT_GT(read(70), kDecoderBytes);
  EXPECT_THROW(read(1120), TooLargeError);
  EXPECT_EQ(ledger->figures().requests, 0);
}

TEST(Raw, PixelsGetAGroundOnWhichTheyShow) {
  const Media light{.bytes = std::string("\xFF\xFF\0\0", 4), .pixels = PixelLayout{1, 2, 2}};
  MemoryMeter meter;
  MemoryMeter::Part memory(&meter);
  const Picture picture = read_raw_picture(Source(light), *light.pixels, {.exact = {2, 1}}, memory);
  EXPECT_EQ(picture.rgb, (std::vector<uint8_t>{255, 255, 255, 0, 0, 0}));
  EXPECT_EQ(meter.bytes(), 6);
  for (const PixelLayout wrong : {PixelLayout{1, 2, 3}, {-1, -2, 2}, {1, 4, 0}}) {
    EXPECT_THAT([&] { read_raw_picture(Source(light), wrong, {70}, memory); }, FailsWith(ErrorKind::usage, "4 bytes"));
  }
}

TEST(Raw, SamplesAreMixedAndResampled) {
  const auto read = [](const std::vector<float>& values, SampleLayout layout) {
    const Media media{.kind = MediaKind::audio, .bytes = std::string(bytes_of(values)), .samples = layout};
    Decoder decoder;
    MemoryMeter::Part memory(nullptr);
    return read_sound(
        decoder, Source(media), [](int64_t) {}, memory);
  };
  EXPECT_EQ(read({1, 0, 0.5, -1}, {.channels = 2}), (std::vector{0.5F, -0.25F}));
  const std::vector<float> resampled = read(std::vector(96'000, 0.25F), {48'000, 2});
  ASSERT_EQ(resampled.size(), kSampleRate);
  EXPECT_NEAR(resampled[kSampleRate / 2], 0.25F, 1e-4);
  EXPECT_THAT([&] { read({0, 0, 0}, {.channels = 2}); }, FailsWith(ErrorKind::usage, "whole samples"));
  EXPECT_THAT([&] { read({NAN}, {}); }, FailsWith(ErrorKind::media, "not a number"));
  EXPECT_THAT([&] { read({0}, {.rate = 0}); }, FailsWith(ErrorKind::media, "0 Hz"));
}

TEST(Decoder, ServesSeveralThreadsForMoreJobsThanOneProcessDoes) {
  Decoder decoder;
  const auto work = [&] {
    const Media media = red_pixel();
    for (int job = 0; job < 510; ++job) ASSERT_EQ(decoder.survey(Source(media), {70}).length, 64 * kCell * kCell);
    EXPECT_EQ(pixels_of(decoder, media), kRed);
  };
  std::thread other(work);
  work();
  other.join();
}

}  // namespace
}  // namespace gemlet::media
