#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/engine_state.h"
#include "support/device.h"
#include "support/random_model.h"
#include "text/small_vocabulary.h"

namespace gemlet {

// Whole requests on a random model whose window is 12 tokens.
class EngineTest : public ::testing::Test {
 protected:
  static constexpr int kWindow = RandomModel::kWindow;

  static const RandomModel& model() {
    static const RandomModel model(384, 64);
    return model;
  }

  // With chunks this short every row goes through the decoding kernels, so any way of reading gives the same bits.
  // GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
  static Options exact() {
    const char* device = std::getenv("GEMLET_DEVICE");
    return {.device = device_named(device ? device : ""),
            .threads = 1,
            .prefill_chunk = 8,
            .draft = "off",
            .reproducible = true};
  }

  static std::unique_ptr<Engine> start(const Options& options, const RandomModel& weights = model()) {
    return std::make_unique<Engine>(std::make_unique<Engine::State>(
        weights.checkpoint, options, [](const std::filesystem::path& /*model*/) { return small_vocabulary(); }));
  }

  // Gives the device just the memory for one request with the whole context.
  static Options tight(Options options) {
    uint64_t planned = 0;
    const gemlet::Setup setup(model().checkpoint, options);
    for (const NamedBytes& item : setup.plan().items()) planned += item.bytes;
    (setup.backend().traits().free_device_bytes ? options.gpu_memory : options.memory) = planned;
    return options;
  }

  // Byte tokens, none of which is a marker.
  static TokenIds bytes(int count, uint32_t seed) {
    TokenIds ids = model().tokens(count, seed);
    for (int32_t& id : ids) id %= 256;
    return ids;
  }

  static TokenIds join(TokenIds first, const TokenIds& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  // The bias keeps the answer to printable letters, so that every token is text and has its log-probabilities reported.
  static Request ask(Prompt prompt, int tokens) {
    Request request{.prompt = std::move(prompt), .max_tokens = tokens, .ignore_eos = true, .top_logprobs = 3};
    request.sampling.temperature = 0;
    for (int32_t letter = 'a'; letter <= 'z'; ++letter) request.sampling.logit_bias[letter] = 100;
    return request;
  }

  // The tokens, each followed by the highest log-probabilities at its place.
  static std::vector<float> numbers(const Reply& reply) {
    std::vector<float> all;
    EXPECT_EQ(reply.logprobs.size(), reply.ids.size());
    for (const TokenLogprobs& token : reply.logprobs) {
      all.push_back(static_cast<float>(token.chosen.id));
      for (const TokenScore& score : token.top) all.push_back(score.logprob);
    }
    return all;
  }

  // Two runs that take different kernels. The plain ones sum in float32. A GPU rounds to bfloat16, which can tip this
  // model's near ties, so there the runs are compared up to the first token that differs.
  static void expect_near(std::vector<float> actual, std::vector<float> expected) {
    const bool on_gpu = exact().device != Device::cpu;
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t token = 0; on_gpu && token < actual.size(); token += 4) {
      if (actual[token] == expected[token]) continue;
      actual[token] = expected[token];
      actual.resize(token + 4);
      expected.resize(token + 4);
    }
    EXPECT_THAT(actual, ::testing::Pointwise(::testing::FloatNear(on_gpu ? 0.01F : 1e-3F), expected));
  }

  static std::vector<float> cold(const Request& request, Options options = exact()) {
    options.cache_dir.clear();
    options.draft = "off";
    options.keep_prompts = false;
    return numbers(start(options)->generate(request));
  }
};

}  // namespace gemlet
