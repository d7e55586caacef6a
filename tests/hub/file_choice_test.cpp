#include "hub/file_choice.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace gemlet::hub {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using Files = std::set<std::string>;

std::vector<std::string> chosen(const Files& files, std::string_view quant = "") {
  const std::vector<Variant> variants = find_variants(files);
  const Variant* variant = choose_variant(variants, quant);
  return variant != nullptr ? variant->files : std::vector<std::string>();
}

Files many_quants() {
  return {"README.md",
          "BF16/gemma-4-26B-A4B-it-BF16-00001-of-00002.gguf",
          "BF16/gemma-4-26B-A4B-it-BF16-00002-of-00002.gguf",
          "MTP/gemma-4-26B-A4B-it-Q4_0.gguf",
          "gemma-4-26B-A4B-it-IQ4_XS.gguf",
          "gemma-4-26B-A4B-it-Q4_K_M.gguf",
          "gemma-4-26B-A4B-it-UD-Q4_K_M.gguf",
          "gemma-4-26B-A4B-it-UD-Q5_K_XL.gguf",
          "gemma-4-26B-A4B-it-assistant-Q8_0.gguf",
          "gemma-4-26B-A4B-it.Q8_0.gguf",
          "imatrix_unsloth.gguf",
          "mmproj-F16.gguf",
          "mtp-gemma-4-26B-A4B-it.gguf"};
}

TEST(FileChoice, FindsTheModelInGooglesRepositories) {
  EXPECT_THAT(chosen({"README.md", "gemma-4-26B_q4_0-it.gguf", "gemma-4-26B-it-mmproj.gguf"}, "Q4_0"),
              ElementsAre("gemma-4-26B_q4_0-it.gguf"));
  EXPECT_THAT(chosen({"gemma-4-12b-it-qat-q4_0.gguf", "mmproj-gemma-4-12b-it-qat-q4_0.gguf"}),
              ElementsAre("gemma-4-12b-it-qat-q4_0.gguf"));
}

TEST(FileChoice, LeavesOutProjectorsAndDrafters) {
  std::vector<std::string> quants;
  for (const Variant& variant : find_variants(many_quants())) quants.push_back(variant.quant);
  EXPECT_THAT(quants, ElementsAre("BF16", "IQ4_XS", "Q4_K_M", "Q8_0", "UD-Q4_K_M", "UD-Q5_K_XL"));
}

TEST(FileChoice, MatchesAWholeQuantInAnyCase) {
  EXPECT_THAT(chosen(many_quants(), "q4_k_m"), ElementsAre("gemma-4-26B-A4B-it-Q4_K_M.gguf"));
  EXPECT_THAT(chosen(many_quants(), "UD-Q4_K_M"), ElementsAre("gemma-4-26B-A4B-it-UD-Q4_K_M.gguf"));
  EXPECT_THAT(chosen(many_quants(), "Q5_K_XL"), ElementsAre("gemma-4-26B-A4B-it-UD-Q5_K_XL.gguf"));
  EXPECT_THAT(chosen(many_quants(), "gemma-4-26B-A4B-it.Q8_0.gguf"), ElementsAre("gemma-4-26B-A4B-it.Q8_0.gguf"));
  EXPECT_THAT(chosen(many_quants(), "Q4_K"), IsEmpty());
  EXPECT_THAT(chosen(many_quants(), "F16"), IsEmpty());
}

TEST(FileChoice, AnyPartOfAFileNamesIt) {
  EXPECT_EQ(chosen(many_quants(), "gemma-4-26B-A4B-it-BF16-00002-of-00002.gguf"), chosen(many_quants(), "BF16"));
}

TEST(FileChoice, DraftersAreChosenByTypeOrByFile) {
  const std::vector<Variant> drafters = find_drafters(many_quants());
  ASSERT_EQ(drafters.size(), 3);
  EXPECT_EQ(choose_drafter(drafters, "")->entry, "MTP/gemma-4-26B-A4B-it-Q4_0.gguf");
  EXPECT_EQ(choose_drafter(drafters, "q8_0")->entry, "gemma-4-26B-A4B-it-assistant-Q8_0.gguf");
  EXPECT_EQ(choose_drafter(drafters, "mtp-gemma-4-26B-A4B-it.gguf")->entry, "mtp-gemma-4-26B-A4B-it.gguf");
  EXPECT_EQ(choose_drafter(drafters, "Q4_K_M"), nullptr);
}

TEST(FileChoice, DefaultsToFourBitsOrTheOnlyFile) {
  EXPECT_THAT(chosen(many_quants()), ElementsAre("gemma-4-26B-A4B-it-Q4_K_M.gguf"));
  EXPECT_THAT(chosen({"model.gguf"}), ElementsAre("model.gguf"));
  EXPECT_THAT(chosen({"a-Q2_K.gguf", "a-BF16.gguf"}), IsEmpty());
}

TEST(FileChoice, ASplitFileNeedsEveryPart) {
  Files files = many_quants();
  EXPECT_EQ(chosen(files, "bf16").size(), 2);
  files.erase("BF16/gemma-4-26B-A4B-it-BF16-00002-of-00002.gguf");
  EXPECT_THAT(chosen(files, "bf16"), IsEmpty());
}

TEST(FileChoice, SafetensorsComeWithTheirSmallFilesAlone) {
  Files files{"README.md",
              "config.json",
              "generation_config.json",
              "model-00001-of-00002.safetensors",
              "model-00002-of-00002.safetensors",
              "model-Q4_0.gguf",
              "model.safetensors.index.json",
              "onnx/model.onnx",
              "optiq_vision.safetensors",
              "tokenizer.json"};
  EXPECT_THAT(chosen(files), UnorderedElementsAre("config.json", "generation_config.json", "tokenizer.json",
                                                  "model.safetensors.index.json", "model-00001-of-00002.safetensors",
                                                  "model-00002-of-00002.safetensors"));
  files.erase("tokenizer.json");
  EXPECT_THAT(chosen(files), ElementsAre("model-Q4_0.gguf"));
}

TEST(FileChoice, TowersAreOneProjectorOrTheSidecars) {
  const auto towers = [](const Files& files) { return find_variants(files).front().towers; };
  EXPECT_THAT(towers({"m.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf", "mmproj-BF16.gguf"}),
              ElementsAre("mmproj-BF16.gguf"));
  EXPECT_THAT(towers({"m.gguf", "gemma-4-E2B-it-mmproj.gguf"}), ElementsAre("gemma-4-E2B-it-mmproj.gguf"));
  EXPECT_THAT(towers({"m.gguf", "vision.safetensors"}), IsEmpty());
  EXPECT_THAT(towers({"config.json", "tokenizer.json", "model.safetensors", "optiq/optiq_vision.safetensors"}),
              ElementsAre("optiq/optiq_vision.safetensors"));
}

TEST(FileChoice, EveryVariantCanBeAskedForByItsQuant) {
  const auto piece = rc::gen::element<std::string>("m", "-", "_", ".", "/", "Q4_0", "UD-", "Q8_0", "F16", "-of-",
                                                   "-00001-of-00002", "-00002-of-00002", "-00001-of-00000");
  const auto name = rc::gen::map(rc::gen::resize(5, rc::gen::container<std::vector<std::string>>(piece)),
                                 [](const std::vector<std::string>& pieces) {
                                   std::string text;
                                   for (const std::string& part : pieces) text += part;
                                   return text + ".gguf";
                                 });
  EXPECT_TRUE(rc::check([&] {
    const Files files = *rc::gen::container<Files>(name);
    const std::vector<Variant> variants = find_variants(files);
    for (const Variant& variant : variants) {
      RC_ASSERT(choose_variant(variants, variant.quant) == &variant);
      RC_ASSERT(variant.files.front() == variant.entry);
      for (const std::string& file : variant.files) RC_ASSERT(files.contains(file));
    }
  }));
}

}  // namespace
}  // namespace gemlet::hub
