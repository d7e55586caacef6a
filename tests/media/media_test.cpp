// Properties that hold for any input. The Python tests beside this compare with other programs.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <random>
#include <thread>

#include "gemlet/error.h"
#include "media/sound.h"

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
