// What an encoder promises beside its numbers, which test_encoders.py checks.
#include "model/towers/encoder.h"

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/tower_samples.h"
#include "support/errors.h"

namespace gemlet {
namespace {

class EncoderTest : public ::testing::Test {
 protected:
  Towers open(const Arrays& arrays) {
    const Checkpoint model{.path = folder_.path(), .config = {.hidden_size = 32}};
    folder_.write("vision.safetensors", safetensors_file(arrays));
    return open_towers(model);
  }

  std::unique_ptr<ImageEncoder> vision(const Arrays& arrays = draft_towers()) {
    return make_image_encoder(*backend, open(arrays).vision.value());
  }

  Pixels picture(int width, int height) {
    rgb_.assign(size_t{3} * width * height, 128);
    return {rgb_, width, height};
  }

  std::unique_ptr<Backend> backend = make_cpu_backend("auto", 2);

 private:
  TemporaryFolder folder_;
  std::vector<uint8_t> rgb_;
};

TEST_F(EncoderTest, ReportsEachLayerAndSurvivesCancelling) {
  const auto encoder = vision();
  for (const Residency residency : {Residency::whole, Residency::one_layer}) {
    const auto cancel = [](int done, int /*layers*/) {
      if (done == 1) throw Error(ErrorKind::cancelled, "stopped");
    };
    const EncodeOptions cancelling{residency, cancel};
    EXPECT_THAT([&] { encoder->encode(picture(96, 48), cancelling); }, FailsWith(ErrorKind::cancelled, "stopped"));

    std::vector<std::pair<int, int>> reports;
    const auto report = [&](int done, int layers) { reports.emplace_back(done, layers); };
    EXPECT_EQ(encoder->encode(picture(96, 48), {residency, report}).size(), 2 * 32U);
    EXPECT_EQ(reports, (std::vector<std::pair<int, int>>{{0, 2}, {1, 2}, {2, 2}}));
  }
}

// Scratch memory throws if an encoder takes more than it planned.
TEST_F(EncoderTest, EveryLengthFitsItsPlan) {
  const auto conformer = make_audio_encoder(*backend, open(draft_towers()).audio.value());
  for (int frames = 1; frames < 4000; frames += 1 + frames / 2) {
    EXPECT_EQ(conformer->encode(std::vector<float>(frames * size_t{128}), {}).size(), (frames + 3U) / 4 * 32);
  }
  const auto embedder = vision(draft_embedders());
  for (int across = 1; across <= 5; ++across) {
    EXPECT_EQ(embedder->encode(picture(48 * across, 48), {}).size(), 32U * across);
  }
}

TEST_F(EncoderTest, RefusesInputsOfTheWrongSize) {
  const auto encoder = vision();
  EXPECT_THAT([&] { encoder->encode(picture(48, 64), {}); }, FailsWith(ErrorKind::usage, "multiples of 48"));
  EXPECT_THAT([&] { encoder->encode({}, {}); }, FailsWith(ErrorKind::usage, "multiples of 48"));
  EXPECT_THAT([&] { encoder->encode(picture(144, 48), {}); }, FailsWith(ErrorKind::media, "96 pixels a side"));
  const auto conformer = make_audio_encoder(*backend, open(draft_towers()).audio.value());
  EXPECT_THAT([&] { conformer->encode({}, {}); }, FailsWith(ErrorKind::usage, "frames of 128"));
}

TEST_F(EncoderTest, NamesTheFileWhoseValuesAreDamaged) {
  const auto encode_with = [&](const std::string& tensor, float value) {
    Arrays arrays = draft_towers();
    arrays.at(tensor).data.replace(0, 4, raw(value));
    vision(arrays)->encode(picture(48, 48), {});
  };
  const std::string up = "vision_tower.encoder.layers.1.mlp.up_proj.";
  EXPECT_THAT([&] { encode_with(up + "input_min", 1); }, FailsWith(ErrorKind::model, "vision.safetensors"));
  EXPECT_THAT([&] { encode_with(up + "linear.weight", NAN); }, FailsWith(ErrorKind::numeric, "vision.safetensors"));
}

}  // namespace
}  // namespace gemlet
