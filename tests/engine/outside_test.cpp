// The public interface to a decoder that runs elsewhere. tests/python/test_npu.py compares real graphs' numbers.
#include "gemlet/outside.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

// The sizes are the toy model's, whose config and tokenizer the test borrows.
class Outside : public ::testing::Test {
 protected:
  static constexpr int kVocabulary = 512;
  static constexpr int kHidden = 128;
  static constexpr int kLayers = 7;
  static constexpr int kPerLayer = 64;
  static constexpr int kContext = 32;

  struct SeenStep {
    int first_position = 0;
    int rows = 0;
    bool needs_logits = false;
    bool operator==(const SeenStep&) const = default;
  };

  // Reads four tokens at a time, and always predicts the next id.
  struct Counter : OutsideDecoder {
    int most_rows(int /*first_position*/) override { return 4; }

    void forward(const OutsideStep& step) override {
      if (is_broken) throw Error(ErrorKind::device, "the board is unplugged");
      EXPECT_EQ(std::ssize(step.embeddings), step.rows * kHidden);
      EXPECT_EQ(std::ssize(step.per_layer_inputs), step.rows * kLayers * kPerLayer);
      EXPECT_LE(step.first_position, std::ssize(held));
      steps.push_back({step.first_position, step.rows, step.needs_logits});
      held.resize(step.first_position);
      for (size_t at = 0; at < step.embeddings.size(); at += kHidden) {
        held.push_back(static_cast<int32_t>(std::lround(step.embeddings[at] / std::sqrt(kHidden))));
      }
    }

    std::vector<float> logits(int row) override {
      std::vector<float> all(logit_count);
      all.at(held.at(steps.back().first_position + row) + 1) = 1;
      return all;
    }

    std::vector<float> see(std::span<const uint8_t> /*rgb*/, PictureSize /*size*/) override { return {}; }
    std::vector<float> hear(std::span<const float> /*features*/) override { return {}; }

    TokenIds held;
    std::vector<SeenStep> steps;
    int logit_count = kVocabulary;
    bool is_broken = false;
  };

  Outside() {
    const std::filesystem::path toy = GEMLET_TOY;
    auto config = nlohmann::json::parse(std::ifstream(toy / "config.json"));
    config["text_config"]["enable_moe_block"] = false;
    folder.write("config.json", config.dump());
    std::filesystem::copy(toy / "tokenizer.json", folder.path());
    write_table("model.embed_tokens", kVocabulary, kHidden);
    write_table("embed_tokens_per_layer", kVocabulary, kLayers * kPerLayer);
    write_table("per_layer_model_projection", kLayers * kPerLayer, kHidden);
    write_table("per_layer_projection_norm", 1, kPerLayer);
  }

  // Every value is the number of its row, so an embedding tells its token.
  void write_table(const std::string& name, int rows, int cols) const {
    std::vector<float> values;
    for (int row = 0; row < rows; ++row) values.insert(values.end(), cols, static_cast<float>(row));
    const std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, cols);
    const std::string_view start("\x93NUMPY\x01\x00\x76\x00", 10);  // A header of 118 bytes follows.
    const std::string_view data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    folder.write(name + ".weight.npy", fmt::format("{}{:117}\n{}", start, header, data));
  }

  Engine open() const {
    return open_outside(folder.path(), decoder, {.device = "counter", .context = kContext}, {.threads = 1});
  }

  static TokenIds ids_from(int32_t first, int count) {
    TokenIds ids(count);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
  }

  static Request ask(TokenIds prompt, int tokens) {
    Request request{.prompt = std::move(prompt), .max_tokens = tokens};
    request.sampling.temperature = 0;
    return request;
  }

  TemporaryFolder folder;
  std::shared_ptr<Counter> decoder = std::make_shared<Counter>();
};

TEST_F(Outside, TheLayoutNamesTheLayerWhoseKeysEachOneReads) {
  const OutsideLayout layout = read_outside_layout(folder.path());
  EXPECT_THAT(layout, ::testing::FieldsAre(kHidden, kPerLayer, kVocabulary, ::testing::SizeIs(kLayers)));
  EXPECT_THAT(layout.layers.at(3), ::testing::FieldsAre(128, 128, 3));
  EXPECT_THAT(layout.layers.at(5), ::testing::FieldsAre(128, 128, 3));
  EXPECT_THAT(layout.layers.at(6), ::testing::FieldsAre(0, 128, 4));
}

TEST_F(Outside, APromptComesInSlicesAndAnAnswerTokenByToken) {
  const Reply reply = open().generate(ask(ids_from(200, 7), 2));
  EXPECT_EQ(reply.ids, ids_from(207, 2));
  EXPECT_EQ(reply.stats.device, "counter");
  EXPECT_EQ(decoder->held, ids_from(200, 8));
  EXPECT_EQ(decoder->steps, (std::vector<SeenStep>{{0, 4, false}, {4, 2, false}, {6, 1, true}, {7, 1, true}}));
}

TEST_F(Outside, ALaterPromptStartsWhereItDiffers) {
  Engine engine = open();
  engine.generate(ask(ids_from(200, 7), 1));
  decoder->steps.clear();
  const TokenIds prompt = {200, 201, 202, 300, 301};
  EXPECT_EQ(engine.generate(ask(prompt, 1)).stats.cached_tokens, 3);
  EXPECT_EQ(decoder->held, prompt);
  EXPECT_EQ(decoder->steps, (std::vector<SeenStep>{{3, 1, false}, {4, 1, true}}));
}

TEST_F(Outside, AFailureEndsOneRequestAndTheNextStartsAfresh) {
  Engine engine = open();
  const auto generate = [&] { return engine.generate(ask(ids_from(200, 7), 1)); };
  generate();
  decoder->is_broken = true;
  EXPECT_THAT(generate, FailsWith(ErrorKind::device, "unplugged"));
  decoder->is_broken = false;
  const Reply reply = generate();
  EXPECT_EQ(reply.ids, TokenIds{207});
  EXPECT_EQ(reply.stats.cached_tokens, 0);
}

TEST_F(Outside, WhatDoesNotFitIsRefusedWithItsCause) {
  Engine engine = open();
  EXPECT_THAT([&] { engine.generate(ask(ids_from(200, kContext + 1), 1)); }, FailsWith(ErrorKind::context, "33", "32"));
  EXPECT_THAT(decoder->steps, ::testing::IsEmpty());

  decoder->logit_count = 300;
  EXPECT_THAT([&] { engine.generate(ask({200}, 1)); }, FailsWith(ErrorKind::model, "300 values as logits", "512"));

  std::filesystem::remove(folder.path() / "embed_tokens_per_layer.weight.npy");
  EXPECT_THAT([&] { open(); }, FailsWith(ErrorKind::model, "embed_tokens_per_layer", "convert --npy"));
}

}  // namespace
}  // namespace gemlet
