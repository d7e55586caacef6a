// Properties that hold for any input. The Python tests beside this compare with other programs.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "gemlet/error.h"
#include "media/picture.h"
#include "media/resampler.h"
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

TEST(Resampler, GivesTheSameSamplesHoweverTheInputIsCut) {
  EXPECT_TRUE(rc::check([] {
    const int rate = *rc::gen::element(1000, 8000, 16'000, 24'000, 48'000, 96'000);
    const std::vector<float> in = noise(*rc::gen::inRange(0, 1000), 1);
    const auto resample = [&](size_t cut) {
      Resampler resampler(rate, kSampleRate);
      std::vector<float> out;
      resampler.add(std::span(in).first(cut), out);
      resampler.add(std::span(in).subspan(cut), out);
      resampler.finish(out);
      return out;
    };
    const std::vector<float> whole = resample(0);
    RC_ASSERT(whole.size() == (in.size() * kSampleRate + rate - 1) / rate);
    RC_ASSERT(resample(*rc::gen::inRange<size_t>(0, in.size() + 1)) == whole);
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

// A red pixel. Bytes reach ffmpeg by another route than a path does.
Media tiny_gif() {
  using namespace std::string_literals;
  return {.bytes = "GIF89a\1\0\1\0\x80\0\0\xFF\0\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"s};
}

TEST(Ffmpeg, ReadsBytesFromMemory) {
  const Media gif = tiny_gif();
  const Picture picture = read_picture(Source(gif), {.exact = {1, 1}});
  EXPECT_EQ(picture.rgb, (std::vector<uint8_t>{255, 0, 0}));
}

TEST(Ffmpeg, StopsWhenAsked) {
  const Media gif = tiny_gif();
  try {
    read_picture(Source(gif, [] { return true; }), {70});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::cancelled);
  }
}

}  // namespace
}  // namespace gemlet::media
