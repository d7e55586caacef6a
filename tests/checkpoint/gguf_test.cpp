#include "checkpoint/expectations.h"

namespace gemlet {
namespace {

using testing::ElementsAre;

// With the 8 bytes that lie `distance` after the first `landmark` overwritten.
Files with_number(std::string_view landmark, size_t distance, uint64_t value) {
  std::string bytes = draft_gguf().bytes();
  bytes.replace(bytes.find(landmark) + landmark.size() + distance, 8, reinterpret_cast<const char*>(&value), 8);
  return {{"model.gguf", bytes}};
}

TEST(Gguf, ReadsFusedAndUnfusedExperts) {
  for (const bool fused : {true, false}) {
    const Checkpoint checkpoint = open_files(draft_gguf({}, fused).files(), "model.gguf");
    expect_sample(checkpoint);
    EXPECT_EQ(checkpoint.container, "GGUF");
    EXPECT_EQ(checkpoint.tensor("layers.0.experts.up_proj").format.name(), "Q8_0");
  }
}

TEST(Gguf, TakesOneValueForAllLayersAndAnyAlignment) {
  const Sample sample{.k_eq_v = false, .borrows = false};
  GgufDraft draft = draft_gguf(sample);
  draft.keys.update({{"gemma4.attention.head_count_kv", 2}, {"gemma4.feed_forward_length", 32}});
  draft.keys["general.alignment"] = 4096;
  expect_sample(open_files(draft.files()), sample);
}

TEST(Gguf, SkipsLongValues) {
  GgufDraft draft = draft_gguf();
  draft.keys["a.text"] = std::string(200'000, 'x');
  draft.keys["a.numbers"] = std::vector<float>(50'000, 0.5);
  draft.keys["a.strings"] = std::vector<std::string>(30'000, "piece");
  expect_sample(open_files(draft.files()));
}

TEST(Gguf, OpensASplitModelFromAnyPart) {
  const Files files = draft_gguf().parts(3);
  for (const auto& [name, contents] : files) {
    const Checkpoint checkpoint = open_files(files, name);
    expect_sample(checkpoint);
    EXPECT_EQ(checkpoint.path.filename(), "model-00001-of-00003.gguf");
  }
}

TEST(Gguf, NamesAPartThatIsMissingRenamedOrMisplaced) {
  const Files whole = draft_gguf().parts(3);
  for (const auto& [name, contents] : whole) {
    Files files = whole;
    files.erase(name);
    expect_refusal(files, {name, "missing"});
  }
  expect_refusal(Files{{"model.gguf", whole.begin()->second}}, {"part 1 of 3", "-00001-of-00003.gguf; rename it"});
  Files swapped = whole;
  swapped["model-00002-of-00003.gguf"].swap(swapped["model-00003-of-00003.gguf"]);
  expect_refusal(swapped, {"model-00002-of-00003.gguf", "split.no is 2"});
}

TEST(Gguf, AFolderWithOneModelStandsForIt) {
  Files files = draft_gguf().files();
  for (const char* name : {"config.json", "mmproj-F16.gguf", "mtp-gemma.gguf", "._model.gguf"}) files[name] = "other";
  expect_sample(open_files(files));
  files["second.gguf"] = files["model.gguf"];
  expect_refusal(files, {"2 GGUF models (model.gguf, second.gguf)"});
}

TEST(Gguf, NamesEachMissingTensor) {
  const GgufDraft whole = draft_gguf({.k_eq_v = false, .borrows = false}, /*fused=*/false);
  for (const auto& [name, array] : whole.arrays) {
    GgufDraft draft = whole;
    draft.arrays.erase(name);
    expect_refusal(draft.files(), {"model.gguf: tensor " + name + " is missing"});
  }
}

TEST(Gguf, RefusesOtherTypesByNameUnlessTheTensorIsUnused) {
  GgufDraft draft = draft_gguf();
  for (const char* name : {"v.blk.0.attn_q.weight", "blk.2.attn_k.weight", "blk.2.attn_v.weight"}) {
    draft.arrays[name] = {"17", {256}, std::string(74, 'x')};
  }
  expect_sample(open_files(draft.files()));
  for (const auto& [number, name] : {std::pair("19", "IQ1_S"), {"34", "TQ1_0"}, {"4", "number 4"}}) {
    draft.arrays["blk.1.ffn_up.weight"].type = number;
    expect_refusal(draft.files(), {"blk.1.ffn_up.weight has type " + std::string(name), "use a Q4_0"});
  }
}

TEST(Gguf, RefusesWhatTrainingAddedByName) {
  for (const std::string name : {"output.bias", "output_norm.bias", "cls.output.weight", "blk.0.attn_k.scale"}) {
    GgufDraft draft = draft_gguf();
    draft.arrays[name] = {"0", {1}, "xxxx"};
    expect_refusal(draft.files(), {"tensor " + name, "cannot apply"});
  }
}

TEST(Gguf, RefusesRowsThatAreNotWholeBlocks) {
  GgufDraft draft = draft_gguf();
  draft.arrays["blk.1.ffn_up.weight"].type = "12";
  expect_refusal(draft.files(), {"32 values, but Q4_K comes in blocks of 256"});
}

TEST(Gguf, RefusesAHeaderThatLies) {
  expect_refusal(with_number("GGUF", 4, uint64_t{1} << 40), {"model.gguf", "1099511627776 tensors", "again"});
  expect_refusal(with_number("GGUF", 12, ~uint64_t{0}), {"keys"});
  expect_refusal(with_number("GGUF", 20, uint64_t{1} << 62), {"the name at byte 32"});
  expect_refusal(with_number("tokenizer.ggml.tokens", 8, uint64_t{1} << 61), {"larger than 256 MiB"});
  expect_refusal(with_number("tokenizer.ggml.tokens", 16, 1 << 20), {"truncated"});
  expect_refusal(with_number("token_embd.weight", 4, uint64_t{1} << 62), {"impossible shape"});
  expect_refusal(with_number("token_embd.weight", 12, 9), {"overlap"});
  expect_refusal(with_number("token_embd.weight", 24, 1 << 30), {"truncated", "token_embd.weight"});
  expect_refusal(with_number("token_embd.weight", 24, ~uint64_t{31}), {"bytes before tensor token_embd.weight"});
  expect_refusal(with_number("token_embd.weight", 24, 1), {"multiple of 32"});
  const Files files = draft_gguf().files();
  expect_refusal(edited(files, "model.gguf", "blk.1.ffn_up", "blk.0.ffn_up"), {"blk.0.ffn_up.weight twice"});
  expect_refusal(edited(files, "model.gguf", "GGUF\3", "GGUF\2"), {"GGUF version 2"});
  expect_refusal(edited(files, "model.gguf", "GGUF", "ggjt"), {"not a GGUF file"});
}

TEST(Gguf, RefusesOtherModelsAndSettingsByName) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("general.architecture": "gemma3")", "architecture is gemma3"},
      {R"("general.architecture": "gemma4-assistant")", "drafter"},
      {R"("general.architecture": "clip")", "mmproj"},
      {R"("general.type": "adapter")", "an adapter"},
      {R"("gemma4.block_count": null)", "gemma4.block_count is missing"},
      {R"("gemma4.block_count": 4)", "each of 4 layers"},
      {R"("gemma4.expert_count": 0)", "no place for"},
      {R"("gemma4.attention.head_count_kv": [1, 0, 1])", "head_count_kv is [1,0,1]"},
      {R"("gemma4.attention.head_count_kv": [1, 2, 2])", "borrows those of layer 0"},
      {R"("gemma4.attention.value_length": 32)", "value_length is 32"},
      {R"("gemma4.rope.dimension_count": 16)", "dimension_count is 16"},
      {R"("gemma4.rope.scaling.type": "yarn")", "yarn"}};
  for (const auto& [patch, cause] : cases) expect_refusal(with_keys(patch), {"model.gguf", cause});
  expect_refusal(GgufDraft{draft_gguf().keys}.files(), {"no weights"});

  GgufDraft draft = draft_gguf();
  draft.arrays["rope_freqs.weight"].data[7] = 0x40;  // The second divisor becomes 4.
  expect_refusal(draft.files(), {"rope_freqs.weight rescales"});
}

TEST(Gguf, HasTheSwitchesOfARewrittenGemma3) {
  const Config config =
      open_files(with_keys(R"("gemma4.attention.value_norm": false, "gemma4.final_logit_softcapping": null)")).config;
  EXPECT_FALSE(config.value_norm);
  EXPECT_EQ(config.logit_cap, 0);
}

TEST(Gguf, GivesGenerationDefaults) {
  const Files files = with_keys(R"("general.sampling.temp": 0.5, "general.sampling.top_k": 20,
      "general.sampling.top_p": 0.75, "general.sampling.min_p": 0.125, "general.sampling.penalty_repeat": 1.5,
      "tokenizer.ggml.eot_token_id": 6, "tokenizer.ggml.suppress_tokens": [3, 258883])");
  EXPECT_THAT(open_files(files).generation,
              testing::FieldsAre(0.5, 20, 0.75, 0.125, 1.5, ElementsAre(1, 6), ElementsAre(3)));
}

}  // namespace
}  // namespace gemlet
