#include "checkpoint/expectations.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

const std::string kHf = "model.language_model.";
const std::string kMlx = "language_model.model.";

// A valid folder with a JSON merge patch applied to its config, or to the config's text section.
Files with_config(std::string_view patch, FolderDraft draft = draft_safetensors()) {
  draft.config.merge_patch(json::parse(patch));
  return draft.files();
}

Files with_text_config(const std::string& patch) { return with_config(R"({"text_config": {)" + patch + "}}"); }

TEST(Safetensors, ReadsEveryFloatType) {
  for (const std::string type : {"BF16", "F16", "F32"}) {
    const Checkpoint checkpoint = open_files(draft_safetensors({}, kHf, type).files());
    expect_sample(checkpoint);
    EXPECT_EQ(checkpoint.container, "safetensors");
    EXPECT_EQ(checkpoint.tensor("layers.0.experts.up_proj").format.name(), type);
  }
}

TEST(Safetensors, ReadsATextOnlySave) {
  FolderDraft draft = draft_safetensors({}, "model.");
  draft.config = json(draft.config["text_config"]);
  expect_sample(open_files(draft.files()));
}

TEST(Safetensors, AFileOfTheModelStandsForItsFolder) {
  expect_sample(open_files(draft_safetensors().files(), "model.safetensors"));
  expect_sample(open_files(draft_safetensors().files(), "config.json"));
  Files files = draft_safetensors().files();
  files["tuned.safetensors"] = files["model.safetensors"];
  expect_refusal([&] { open_files(files, "tuned.safetensors"); }, {"give a model's folder"});
}

TEST(Safetensors, IgnoresTowersAndUnusedKeysWhateverTheirType) {
  FolderDraft draft = draft_safetensors();
  for (const std::string& name :
       std::vector<std::string>{"model.vision_tower.encoder.layers.0.input_max", "v_head.summary.weight",
                                kHf + "layers.2.self_attn.k_proj.weight"}) {
    draft.arrays[name] = {"F8_E4M3", {}, "x"};
  }
  expect_sample(open_files(draft.files()));
}

TEST(Safetensors, RefusesWhatTrainingAddedByName) {
  for (const std::string& name : std::vector<std::string>{
           "lm_head.bias", "lm_head.modules_to_save.default.weight", "score.weight", kHf + "norm.bias",
           kHf + "embed_tokens.lora_embedding_A", kHf + "layers.0.self_attn.k_proj.lora_A.weight"}) {
    FolderDraft draft = draft_safetensors();
    draft.arrays[name] = {"F32", {1}, "xxxx"};
    expect_refusal(draft.files(), {"tensor " + name, "cannot apply"});
  }
  expect_refusal(with_config(R"({"tie_word_embeddings": false})"), {"tie_word_embeddings", "no lm_head.weight"});

  Files files = draft_safetensors().files();
  files["generation_config.json"] = R"({"num_beams": 1, "typical_p": 1.0, "bad_words_ids": null})";
  files["adapter_config.json"] = "{}";
  expect_sample(open_files(files));
  files["generation_config.json"] = R"({"no_repeat_ngram_size": 3})";
  expect_refusal(files, {"generation_config.json", "no_repeat_ngram_size", "remove"});
  files["adapter_model.safetensors"] = "x";
  expect_refusal(files, {"adapter_model.safetensors", "merge"});
}

TEST(Safetensors, NamesEachMissingTensor) {
  const FolderDraft whole = draft_safetensors();
  for (const auto& [name, array] : whole.arrays) {
    FolderDraft draft = whole;
    draft.arrays.erase(name);
    expect_refusal(draft.files(), {"tensor " + name + " is missing"});
  }
}

TEST(Safetensors, RefusesWeightsThatDisagreeWithTheConfig) {
  expect_refusal(with_text_config(R"("intermediate_size": 64)"), {"mlp.gate_proj", "[32, 32]", "[64, 32]"});
  expect_refusal(with_text_config(R"("enable_moe_block": false)"), {"no place for", "layers.0.experts"});
  FolderDraft draft = draft_safetensors();
  draft.arrays[kHf + "layers.0.self_attn.k_proj.bias"] = {"BF16", {1}, "xx"};
  expect_refusal(draft.files(), {"no place for", "k_proj.bias"});
  draft.arrays[kHf + "norm.weight"].type = "I16";
  expect_refusal(draft.files(), {"norm.weight has type I16"});
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  const auto lying = [](const std::string& header) {
    const uint64_t size = header.size();
    Files files = draft_safetensors().files();
    files["model.safetensors"] = std::string(reinterpret_cast<const char*>(&size), 8) + header + "12345678";
    return files;
  };
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype": "F32", "shape": [)" + shape + R"(], "data_offsets": [)" + offsets + "]}";
  };
  expect_refusal(lying(R"({"a":)" + entry("3", "0, 8") + "}"), {"model.safetensors", "8 bytes", "takes 12", "again"});
  expect_refusal(lying(R"({"a":)" + entry("3", "0, 12") + "}"), {"truncated", "tensor a"});
  expect_refusal(lying(R"({"a":)" + entry("1", "4, 0") + "}"), {"a.data_offsets"});
  expect_refusal(lying(R"({"a":)" + entry("-1", "0, 4") + "}"), {"a.shape"});
  expect_refusal(lying(R"({"a":)" + entry("4294967296, 4294967296", "0, 0") + "}"), {"impossible shape"});
  expect_refusal(lying(R"({"a":)" + entry("2", "0, 8") + R"(, "b":)" + entry("1", "4, 8") + "}"), {"a and b overlap"});
  Files files = draft_safetensors().files();
  files["model.safetensors"][5] = 1;
  expect_refusal(files, {"model.safetensors", "claims a header"});
}

TEST(Shards, AreFoundByTheirIndexOrByTheirNames) {
  Files files = draft_safetensors().shards(3);
  expect_sample(open_files(files));
  files["model.safetensors.index.json"] = draft_safetensors().shards(5).at("model.safetensors.index.json");
  expect_sample(open_files(files));
  files.erase("model.safetensors.index.json");
  expect_sample(open_files(files));
}

TEST(Shards, AMissingOneIsNamed) {
  Files files = draft_safetensors().shards(3);
  files.erase("model-00002-of-00003.safetensors");
  expect_refusal(files, {"model-00002-of-00003.safetensors", "missing", "download"});
  files.erase("model.safetensors.index.json");
  expect_refusal(files, {"model-00002-of-00003.safetensors", "missing"});
}

TEST(Shards, MayNotRepeatATensorOrLieOutsideTheFolder) {
  Files files = draft_safetensors().shards(2);
  for (const std::string outside : {"../model-0", "/model-0", "a/../../model-0", "\\u0000"}) {
    expect_refusal(edited(files, "model.safetensors.index.json", "model-0", outside), {"index.json", "inside"});
  }
  files["model-00002-of-00002.safetensors"] = files["model-00001-of-00002.safetensors"];
  expect_refusal(files, {"is also in"});
}

TEST(Downloads, WhatAFailedOneLeavesIsRecognised) {
  const std::pair<std::string, std::string> leftovers[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"},
      {"\n<!DOCTYPE html><html>Sign in</html>", "web page"},
      {"", "empty"}};
  for (const Files& model : {draft_mlx().split_directory(1), draft_safetensors().shards(2), draft_gguf().parts(2)}) {
    for (const auto& [name, contents] : model) {
      Files files = model;
      for (const auto& [leftover, cause] : leftovers) {
        files[name] = leftover;
        expect_refusal(files, {name, cause});
      }
      files[name] = contents.substr(0, contents.size() - 1);
      expect_refusal(files, {name, name.ends_with(".json") ? "JSON is not valid" : "truncated", "download it again"});
    }
  }
}

TEST(Downloads, LinksToBlobsInAFolderWithAnAwkwardNameWork) {
  for (const Files& files : {draft_safetensors().shards(2), draft_gguf().parts(3)}) {
    const TemporaryFolder cache;
    const fs::path snapshot = cache.path() / "mes modèles {0}";
    fs::create_directory(snapshot);
    for (int blob = 0; const auto& [name, contents] : files) {
      const fs::path target = cache.write("blobs/" + std::to_string(blob++), contents);
      fs::create_symlink(target.lexically_relative(snapshot), snapshot / name);
    }
    expect_sample(open_checkpoint(snapshot));
    fs::remove(cache.path() / "blobs/1");
    expect_refusal([&] { open_checkpoint(snapshot); }, {"mes modèles {0}", "leads nowhere"});
  }
}

TEST(Downloads, NoModelAtAllIsSaidPlainly) {
  expect_refusal(Files{{"README.md", "x"}}, {"no config.json and no .gguf"});
  expect_refusal(Files{{"config.json", draft_safetensors().config.dump()}}, {"model.safetensors", "missing"});
  expect_refusal([] { open_files({}, "absent"); }, {"absent", "no such file"});
}

TEST(ConfigJson, MayHaveAByteOrderMarkAndCrLf) {
  Files files = draft_safetensors().files();
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : files["config.json"]) saved += c == '\n' ? "\r\n" : std::string(1, c);
  files["config.json"] = saved;
  expect_sample(open_files(files));
}

TEST(ConfigJson, ReadsThePerLayerSpelling) {
  expect_sample(open_files(with_text_config(R"("global_head_dim": null, "num_global_key_value_heads": null,
      "per_layer_config": {"00": {"head_dim": 64, "num_key_value_heads": 1},
                           "2": {"head_dim": 64, "num_key_value_heads": 1}})")));
}

TEST(ConfigJson, HasTheSwitchesOfARewrittenGemma3) {
  const Config config = open_files(with_text_config(R"("use_value_norm": false, "final_logit_softcapping": null,
      "rope_parameters": {"full_attention": {"rope_type": "default", "partial_rotary_factor": null}})"))
                            .config;
  EXPECT_FALSE(config.value_norm);
  EXPECT_EQ(config.logit_cap, 0);
  EXPECT_EQ(config.layers[0].rotated_pairs, 32);
}

TEST(ConfigJson, RefusesImpossibleAndUnimplementedSettings) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("hidden_size": null)", "text_config.hidden_size is missing"},
      {R"("hidden_size": "32")", "hidden_size is \"32\""},
      {R"("hidden_size": 4294967328)", "hidden_size is 4294967328"},
      {R"("num_attention_heads": 0)", "from 1 to 256"},
      {R"("num_attention_heads": 3)", "do not divide"},
      {R"("head_dim": 48)", "multiple of 32"},
      {R"("global_head_dim": 1024)", "to 512"},
      {R"("sliding_window": -4)", "sliding_window is -4"},
      {R"("top_k_experts": 3)", "3 of only 2 experts"},
      {R"("top_k_experts": 17, "num_experts": 32)", "from 1 to 16"},
      {R"("num_kv_shared_layers": 3)", "from 0 to 2"},
      {R"("num_kv_shared_layers": 2)", "no layer of its kind"},
      {R"("per_layer_config": {"0": {"head_dim": 64}})", "borrows those of layer 0"},
      {R"("per_layer_config": {"3": {}})", "no such layer"},
      {R"("per_layer_config": {"0": {"skip": ["mlp"]}})", "per_layer_config.0.skip"},
      {R"("layer_types": ["full_attention"])", "must list 3 layers"},
      {R"("layer_types": ["linear_attention"])", "linear_attention"},
      {R"("rms_norm_eps": 0)", "rms_norm_eps is 0"},
      {R"("hidden_activation": "silu")", "\"silu\", which gemlet does not implement"},
      {R"("attention_bias": true)", "attention_bias"},
      {R"("is_causal": false)", "is_causal"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("use_bidirectional_attention": "all")", "use_bidirectional_attention"},
      {R"("rope_parameters": {"full_attention": {"rope_type": "yarn"}})", "yarn"},
      {R"("rope_parameters": {"full_attention": {"factor": 8.0}})", "full_attention.factor"},
      {R"("rope_parameters": {"full_attention": {"rope_type": "default"}})", "partial_rotary_factor"}};
  for (const auto& [patch, cause] : cases) expect_refusal(with_text_config(patch), {"config.json", cause});
}

TEST(ConfigJson, RefusesOtherModelsAndQuantisersByName) {
  expect_refusal(with_config(R"({"model_type": "gemma3_text"})"), {"gemma3_text", "only Gemma 4", "gemlet pull"});
  expect_refusal(with_config(R"({"model_type": "gemma4_unified_assistant"})"), {"drafter"});
  for (const std::string method : {"gptq", "gemma", "awq"}) {
    expect_refusal(with_config(R"({"quantization_config": {"quant_method": ")" + method + "\"}}"),
                   {"quant_method is \"" + method, "compressed-tensors or GGUF"});
  }
  for (const auto& [setting, cause] : {std::pair(R"("format": "marlin-24")", "marlin-24"),
                                       {R"("transform_config": {"config_groups": {}})", "transform_config"},
                                       {R"("config_groups": {"a": {"weights": {"actorder": "group"}}})", "actorder"}}) {
    expect_refusal(
        with_config(R"({"quantization_config": {"quant_method": "compressed-tensors", )" + std::string(setting) + "}}"),
        {cause});
  }
}

TEST(ConfigJson, RefusesWhatIsNotPlainJson) {
  expect_refusal(Files{{"config.json", std::string(1'000'000, '[')}}, {"config.json", "nested more than 64"});
  expect_refusal(Files{{"config.json", "{\n\"a\": 1,\n}"}}, {"line 3"});
  expect_refusal(Files{{"config.json", "[]"}}, {"not an object"});
  expect_refusal(Files{{"config.json", "\xFF\xFE{"}}, {"save it as UTF-8"});
  expect_sample(open_files(with_config(R"({"note": "\")" + std::string(100, '[') + "\"}")));
}

TEST(GenerationJson, TheFileComesBeforeTheEmbeddedOneAndThatBeforeTheConfig) {
  const GenerationDefaults plain = open_files(draft_safetensors().files()).generation;
  EXPECT_THAT(plain.stop_ids, ElementsAre(1, 6));
  EXPECT_EQ(plain.top_k, 64);

  Files files = with_config(R"({"generation_config": {"eos_token_id": 5, "top_k": -1, "do_sample": false}})");
  const GenerationDefaults embedded = open_files(files).generation;
  EXPECT_THAT(embedded.stop_ids, ElementsAre(5));
  EXPECT_EQ(std::pair(embedded.top_k, embedded.temperature), std::pair(0, 0.0F));

  files["generation_config.json"] = R"({"eos_token_id": [1, 6, 7], "suppress_tokens": [258883, 3], "temperature": 0.5,
      "top_k": 20, "top_p": 0.75, "min_p": 0.125, "repetition_penalty": 1.5})";
  EXPECT_THAT(open_files(files).generation,
              testing::FieldsAre(0.5, 20, 0.75, 0.125, 1.5, ElementsAre(1, 6, 7), ElementsAre(3)));
  files["generation_config.json"] = R"({"top_p": 95})";
  expect_refusal(files, {"generation_config.json", "top_p is 95"});
}

TEST(Mlx, ReadsEveryWidthAndGroup) {
  const Sample sample{.hidden = 128, .heads = 1, .kv_heads = 1, .per_layer_width = 0};
  for (const auto& [bits, group] : {std::pair(2, 32), {3, 64}, {4, 128}, {5, 32}, {6, 64}, {8, 128}}) {
    const Checkpoint checkpoint = open_files(draft_mlx(sample, bits, group).shards(2));
    expect_sample(checkpoint, sample);
    EXPECT_EQ(checkpoint.container, "MLX");
    EXPECT_EQ(checkpoint.tensor("embed_tokens").format, (WeightFormat{Encoding::affine, bits, group}));
    EXPECT_EQ(checkpoint.tensor("layers.1.router.proj").format.bits, 8);
  }
}

TEST(Mlx, ChecksTheConfigAgainstTheShapes) {
  const auto with = [](const std::string& key, const std::string& value) {
    return with_config(R"({"quantization": {")" + key + "\": " + value + "}}", draft_mlx());
  };
  const std::string router = kMlx + "layers.1.router.proj";
  expect_sample(open_files(with(kMlx + "embed_tokens", "true")));
  expect_sample(open_files(with("embed_vision.embedding_projection", R"({"mode": "mxfp8"})")));
  expect_refusal(with("bits", "8"), {"config.json", "quantization.bits is 8", "embed_tokens show that it is 4"});
  expect_refusal(with(router, "null"), {router, "show that it is 8"});
  expect_refusal(with(router, R"({"group_size": 64})"), {"group_size is 64"});
  expect_refusal(with(router, "false"), {router, "have it quantised"});
  expect_refusal(with(router, R"({"mode": "nvfp4"})"), {"nvfp4"});
  expect_refusal(with("mode", R"("mxfp4")"), {"mxfp4", "show that it is affine"});
  expect_refusal(draft_mlx({}, 7).files(), {"2, 3, 4, 5, 6 or 8 bits"});
}

TEST(CompressedTensors, ReadsEachLayoutAndRefusesAModuleThatLacksAPart) {
  expect_sample(open_files(draft_compressed().shards(2)));
  for (const auto& [name, array] : draft_compressed().arrays) {
    if (name.find("layers.1.") == name.npos || name.ends_with("zero_point")) continue;
    FolderDraft draft = draft_compressed();
    draft.arrays.erase(name);
    EXPECT_THROW(open_files(draft.files()), Error) << name;
  }
}

TEST(CompressedTensors, ExpertsMayLieInAModuleOfTheirOwn) {
  FolderDraft draft = draft_compressed();
  for (const auto& [name, array] : std::exchange(draft.arrays, {})) {
    draft.arrays[replaced(name, ".experts.", ".moe.experts.")] = array;
  }
  expect_sample(open_files(draft.files()));
}

TEST(Mlx, NeedsAllThreePartsOfAModule) {
  for (const std::string part : {"weight", "scales", "biases"}) {
    const std::string name = kMlx + "layers.1.experts.switch_glu.gate_proj." + part;
    FolderDraft draft = draft_mlx();
    draft.arrays[name].type = part == "biases" ? "F16" : "I16";
    expect_refusal(draft.files(), {"switch_glu.gate_proj", draft.arrays[name].type});
    draft.arrays.erase(name);
    expect_refusal(draft.files(), {name + " is missing"});
  }
}

TEST(SplitDirectory, ReadsBothWriters) {
  const Checkpoint unpadded = open_files(draft_mlx().split_directory(1));
  expect_sample(unpadded);
  EXPECT_EQ(unpadded.container, "split directory");
  EXPECT_EQ(unpadded.tensor("layers.0.experts.up_proj").scales.expert_stride, 3 * (512 + 64 + 64));

  Files files = draft_safetensors().split_directory(16384);
  files["bin/moe_layer_01.bin"] = files.extract("bin/layer_01.bin").mapped();
  expect_sample(open_files(files));
}

TEST(SplitDirectory, FollowsTheHeaderOfEachLayer) {
  Files files = draft_mlx().split_directory(1);
  files["bin/layer_01.bin"] = draft_mlx().split_directory(1000).at("bin/layer_01.bin");
  expect_sample(open_files(files));
}

TEST(SplitDirectory, RefusesLayersThatAreMissingMisplacedOrLying) {
  const Files files = draft_safetensors().split_directory(1);
  const auto expect = [&](std::string_view from, std::string_view to, const std::string& cause) {
    expect_refusal(edited(files, "bin/layer_01.bin", from, to), {"layer_01.bin", cause});
  };
  expect(R"("layer_idx":1)", R"("layer_idx":2)", "layer_idx is 2, but it must be 1");
  expect(R"("num_experts":2)", R"("num_experts":1)", "num_experts is 1");
  expect(R"("expert_block_size":6144)", R"("expert_block_size":6143)", "outside a block");
  expect(R"("expert_block_size":6144)", R"("expert_block_size":6145)", "truncated");
  expect(R"("inner_offset":2048)", R"("inner_offset":2046)", "overlap");
  expect(R"("nbytes":2048)", R"("nbytes":1024)", "takes 2048");
  expect(R"("data_start":16384)", R"("data_start":   16)", "after the header");
  expect_refusal(edited(files, "config.json", "\"bin\"", "\"../bin\""), {"expert_dir", "inside"});
  Files fewer = files;
  fewer.erase("bin/layer_02.bin");
  expect_refusal(fewer, {"bin/layer_02.bin", "missing"});
}

}  // namespace
}  // namespace gemlet
