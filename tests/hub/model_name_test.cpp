#include "hub/model_name.h"

#include <rapidcheck.h>

#include "hub/ascii.h"
#include "support/errors.h"

namespace gemlet::hub {
namespace {

TEST(ModelName, ShortNamesIgnoreCase) {
  EXPECT_EQ(parse_model_name("e2b"), ModelName{"google/gemma-4-E2B-it-qat-q4_0-gguf"});
  EXPECT_EQ(parse_model_name("26B"), ModelName{"google/gemma-4-26B-A4B-it-qat-q4_0-gguf"});
  EXPECT_EQ(parse_model_name("EmbeddingGemma"), ModelName{"google/embeddinggemma-2"});
}

TEST(ModelName, TakesAQuantAndTheHubsAddress) {
  const ModelName expected{"ggml-org/gemma-4-E2B-it-GGUF", "Q8_0"};
  for (const std::string prefix : {"", "hf.co/", "https://huggingface.co/"}) {
    EXPECT_EQ(parse_model_name(prefix + "ggml-org/gemma-4-E2B-it-GGUF:Q8_0"), expected);
  }
  EXPECT_EQ(parse_model_name("a/b:small/model.gguf"), (ModelName{"a/b", "small/model.gguf"}));
}

TEST(ModelName, TakesAPastedAddress) {
  for (const std::string start : {"https://huggingface.co/a/b", "http://www.huggingface.co/a/b", "hf://a/b"}) {
    for (const char* rest :
         {"", "/", "/tree/main", "?library=x", "#usage", "/blob/main/config.json", "/discussions/3"}) {
      EXPECT_EQ(parse_model_name(start + rest), ModelName{"a/b"}) << start << rest;
    }
    for (const char* rest : {"/blob/main/x/m%20n.gguf", "/resolve/main/x/m%20n.gguf?download=true", "/x/m%20n.gguf",
                             "?show_file_info=x%2Fm%20n.gguf"}) {
      EXPECT_EQ(parse_model_name(start + rest), (ModelName{"a/b", "x/m n.gguf"})) << start << rest;
    }
    EXPECT_EQ(parse_model_name(start + "/tree/main/Q8_0"), (ModelName{"a/b", "Q8_0"}));
    EXPECT_THAT([&] { parse_model_name(start + "/blob/v2/m.gguf"); }, FailsWith(ErrorKind::usage, "--revision v2"));
  }
  for (const char* text : {"https://example.com/a", "https://huggingface.co/a", "https://huggingface.co/"}) {
    EXPECT_EQ(parse_model_name(text), std::nullopt) << text;
  }
}

TEST(ModelName, AnyFileComesBackFromItsAddress) {
  EXPECT_TRUE(rc::check([](const std::string& stem) {
    const std::string file = stem + ".gguf";
    RC_ASSERT(parse_model_name("hf.co/a/b/resolve/main/" + percent_encode(file)).value_or(ModelName()).quant == file);
  }));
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
