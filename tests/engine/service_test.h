#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/service.h"
#include "support/random_model.h"
#include "text/small_vocabulary.h"

namespace gemlet {

// Whole requests on a random model whose window is 12 tokens.
class ServiceTest : public ::testing::Test {
 protected:
  static constexpr int kWindow = RandomModel::kWindow;

  static const RandomModel& model() {
    static const RandomModel model(384, 64);
    return model;
  }

  // With chunks this short every row goes through the decoding kernels, so any way of reading gives the same bits.
  // GEMLET_DEVICE=cuda runs the same tests on a GPU.
  static Options exact() {
    const char* device = std::getenv("GEMLET_DEVICE");
    const bool on_gpu = device != nullptr && std::string_view(device) == "cuda";
    return {.device = on_gpu ? Device::cuda : Device::cpu, .threads = 1, .prefill_chunk = 8, .draft = "off"};
  }

  static std::unique_ptr<Service> start(const Options& options, const RandomModel& weights = model()) {
    return std::make_unique<Service>(weights.checkpoint, options,
                                     [](const std::filesystem::path& /*model*/) { return small_vocabulary(); });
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

  static std::vector<float> cold(const Request& request, Options options = exact()) {
    options.cache_dir.clear();
    options.draft = "off";
    options.keep_prompts = false;
    return numbers(start(options)->generate(request));
  }
};

}  // namespace gemlet
