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

TEST(ModelName, TheAssistantMatchesTheSizeAndTheTraining) {
  EXPECT_EQ(assistant_repository("mlx-community/gemma-4-26b-a4b-it-4bit"), "google/gemma-4-26B-A4B-it-assistant");
  EXPECT_EQ(assistant_repository("google/gemma-4-E4B-it-qat-q4_0-gguf"),
            "google/gemma-4-E4B-it-qat-q4_0-unquantized-assistant");
  EXPECT_EQ(assistant_repository("google/gemma-3-12b-it"), std::nullopt);
  EXPECT_EQ(assistant_repository("team-31b/gemma-4-tuned"), std::nullopt);
}

TEST(ModelName, APathIsNotARepository) {
  for (const char* text : {"", "e3b", "/a", "a/", "./a", "../a", "a/..", "~/a", "a/b/c", "a/b.gguf", "a/b c", "a--b/c",
                           "a/modèle", "a/b?c", ":Q4_0"}) {
    EXPECT_EQ(parse_model_name(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gemlet::hub
