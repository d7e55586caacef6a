#include "checkpoint/hub/model_name.h"

#include <gtest/gtest.h>

namespace gemlet::hub {
namespace {

TEST(ModelName, ShortNamesIgnoreCase) {
  EXPECT_EQ(parse_model_name("e2b"), ModelName{"google/gemma-4-E2B-it-qat-q4_0-gguf"});
  EXPECT_EQ(parse_model_name("26B"), ModelName{"google/gemma-4-26B-A4B-it-qat-q4_0-gguf"});
}

TEST(ModelName, TakesAQuantAndTheHubsAddress) {
  const ModelName expected{"ggml-org/gemma-4-E2B-it-GGUF", "Q8_0"};
  for (const std::string prefix : {"", "hf.co/", "https://huggingface.co/"}) {
    EXPECT_EQ(parse_model_name(prefix + "ggml-org/gemma-4-E2B-it-GGUF:Q8_0"), expected);
  }
  EXPECT_EQ(parse_model_name("a/b:small/model.gguf"), (ModelName{"a/b", "small/model.gguf"}));
}

TEST(ModelName, APathIsNotARepository) {
  for (const char* text : {"", "e3b", "/a", "a/", "./a", "../a", "a/..", "~/a", "a/b/c", "a/b.gguf", "a/b c", "a--b/c",
                           "a/modèle", "a/b?c", ":Q4_0"}) {
    EXPECT_EQ(parse_model_name(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gemlet::hub
