#include "checkpoint/expectations.h"
#include "checkpoint/promises.h"
#include "checkpoint/tower_samples.h"

namespace gemlet {
namespace {

Files with(Files files, const Files& more) {
  for (const auto& [name, contents] : more) files[name] = contents;
  return files;
}

Files with_lone_file(const Arrays& towers, const std::string& config_patch = "") {
  FolderDraft draft = draft_safetensors();
  draft.config.merge_patch(json::parse("{" + config_patch + "}"));
  return with(draft.files(), {{"vision.safetensors", safetensors_file(towers)}});
}

Arrays without(Arrays arrays, const std::string& start) {
  std::erase_if(arrays, [&](const auto& entry) { return entry.first.starts_with(start); });
  return arrays;
}

Towers towers_of(const Files& files, const std::string& media = "", const std::string& model = "") {
  const TemporaryFolder folder;
  const std::filesystem::path& path = write_files(folder, files);
  Towers towers = open_towers(open_checkpoint(path / model), media.empty() ? "" : path / media);
  check_promises(towers);
  return towers;
}

std::string vision_file(const Towers& towers) {
  return towers.vision.value().tensors.at("embed_vision.embedding_projection").data.file->path().filename();
}

// The text model must open all the same.
void expect_tower_refusal(const Files& files, const std::vector<std::string>& words, const std::string& media = "") {
  expect_sample(open_files(files));
  expect_refusal([&] { towers_of(files, media); }, words);
}

TEST(Towers, SizesComeFromTheShapes) {
  for (const Files& files :
       {with_lone_file(draft_towers()), with(draft_gguf().files(), {{"mmproj-F32.gguf", draft_mmproj().bytes()}})}) {
    const Towers towers = towers_of(files);
    const VisionConfig& v = towers.vision.value().config;
    const AudioConfig& a = towers.audio.value().config;
    EXPECT_EQ(std::tuple(v.layers, v.width, v.heads, v.head_dim, v.mlp_width, v.positions),
              std::tuple(2, 8, 2, 8, 11, 6));
    EXPECT_EQ(std::tuple(a.layers, a.width, a.heads, a.mlp_width, a.output_width), std::tuple(1, 16, 2, 20, 24));
    EXPECT_TRUE(v.clipped && v.standardized && a.clipped);
  }
}

TEST(Towers, TheTensorsSayWhatAModelCanDo) {
  const std::string claims = R"("vision_config": {"num_hidden_layers": 2}, "audio_config": {"num_hidden_layers": 1})";
  const Towers deaf = towers_of(with_lone_file(without(draft_towers(), "audio_tower"), claims));
  EXPECT_TRUE(deaf.vision && !deaf.audio);
  const Towers blind = towers_of(with_lone_file(without(draft_towers(), "vision_tower"), claims));
  EXPECT_TRUE(!blind.vision && blind.audio);
  for (const Files& files : {draft_mlx().shards(2), draft_gguf().files(), draft_mlx().split_directory(1)}) {
    const Towers none = towers_of(files);
    EXPECT_FALSE(none.vision || none.audio);
  }

  FolderDraft unified = draft_safetensors({.per_layer_width = 0});
  unified.arrays.merge(draft_embedders());
  const Towers embedders = towers_of(unified.files());
  EXPECT_EQ(embedders.vision.value().config.cell_size(), 48);
  EXPECT_TRUE(embedders.audio.value().config.takes_raw_samples());
}

TEST(Towers, ASidecarWinsOverTheCheckpointAndMayLeaveItTheProjection) {
  FolderDraft draft = draft_mlx();
  draft.arrays.merge(without(without(draft_towers(), "vision_tower"), "audio_tower"));
  const std::string name = "optiq/optiq_vision.safetensors";
  EXPECT_EQ(vision_file(towers_of(with(draft.files(), {{name, safetensors_file(draft_towers())}}))),
            "optiq_vision.safetensors");
  const std::string headless = safetensors_file(without(draft_towers(), "embed_"));
  EXPECT_EQ(vision_file(towers_of(with(draft.files(), {{name, headless}}))), "model.safetensors");
  EXPECT_EQ(vision_file(towers_of(with(draft.files(), {{"x.safetensors", headless}}), "x.safetensors")),
            "model.safetensors");
}

TEST(Towers, TheRightMmprojIsPickedFromSeveral) {
  const std::string own = draft_mmproj().bytes();
  Files files = {{"Tuned-Q4_0.gguf", draft_gguf().bytes()},
                 {"mmproj-Q8_0.gguf", own},
                 {"mmproj-BF16.gguf", own + "longer"},
                 {"mmproj-of-another-size.gguf", draft_mmproj(64).bytes()}};
  EXPECT_EQ(vision_file(towers_of(files)), "mmproj-BF16.gguf");
  files["tuned.MMPROJ-f16.gguf"] = own;
  EXPECT_EQ(vision_file(towers_of(files)), "tuned.MMPROJ-f16.gguf");
  EXPECT_EQ(vision_file(towers_of(files, "mmproj-Q8_0.gguf")), "mmproj-Q8_0.gguf");

  Files nested = {{"mmproj-F16.gguf", own}};
  for (const auto& [name, contents] : draft_gguf().parts(2)) nested["Q8_0/" + name] = contents;
  EXPECT_EQ(vision_file(towers_of(nested, "", "Q8_0")), "mmproj-F16.gguf");
}

TEST(Towers, SettingsOfTheProcessor) {
  const Files files = with_lone_file(draft_towers());
  const auto numbers = [&](const Files& more) {
    const ProcessorSettings settings = towers_of(with(files, more)).processor;
    return std::tuple(settings.image_tokens, settings.video_tokens, settings.video_frames);
  };
  EXPECT_EQ(numbers({}), std::tuple(280, 70, 32));
  EXPECT_EQ(numbers({{"preprocessor_config.json", R"({"max_soft_tokens": 560})"}}), std::tuple(560, 70, 32));
  EXPECT_EQ(numbers({{"processor_config.json",
                      "\xEF\xBB\xBF{\r\n"
                      R"("image_processor": {"max_soft_tokens": 70},
                      "video_processor": {"max_soft_tokens": 140, "num_frames": 8}})"}}),
            std::tuple(70, 140, 8));
}

TEST(Towers, DamagedFilesAreRefusedButSpareTheText) {
  const std::string whole = safetensors_file(draft_towers());
  const Files text = draft_safetensors().files();
  expect_tower_refusal(with(text, {{"vision.safetensors", ""}}), {"vision.safetensors", "empty"});
  expect_tower_refusal(with(text, {{"optiq_vision.safetensors", whole.substr(0, whole.size() - 1)}}),
                       {"optiq_vision.safetensors", "download"});
  expect_tower_refusal(with(draft_gguf().files(), {{"mmproj.gguf", draft_mmproj().bytes().substr(0, 3000)}}),
                       {"mmproj.gguf", "download"});
  expect_tower_refusal(with(with_lone_file(draft_towers()), {{"processor_config.json", "{"}}),
                       {"processor_config.json"});
  expect_tower_refusal(edited(draft_safetensors().shards(2), "model.safetensors.index.json", R"("weight_map":{)",
                              R"("weight_map":{"model.vision_tower.std_bias":"absent.safetensors",)"),
                       {"absent.safetensors"});
}

TEST(Towers, APartOfATowerIsRefused) {
  const std::string layer = "vision_tower.encoder.layers.";
  expect_tower_refusal(with_lone_file(without(draft_towers(), layer + "1.mlp.up_proj.output_max")),
                       {"1.mlp.up_proj.output_max", "missing"});
  expect_tower_refusal(with_lone_file(without(draft_towers(), layer + "1.input_layernorm")),
                       {"no place for", layer + "1."});
  expect_tower_refusal(
      with_lone_file(without(draft_towers(), layer + "1."), R"("vision_config": {"num_hidden_layers": 2})"),
      {layer + "1.", "missing"});
  expect_tower_refusal(with_lone_file(without(draft_towers(), "vision_tower.std_bias")), {"std_bias", "missing"});
  expect_tower_refusal(with_lone_file(without(draft_towers(), "embed_audio")), {"embed_audio", "missing"});

  Arrays misshapen = draft_towers();
  misshapen[layer + "1.self_attn.o_proj.linear.weight"].shape = {16, 8};
  expect_tower_refusal(with_lone_file(misshapen), {"o_proj", "[16, 8]", "[8, 16]"});
}

TEST(Towers, ThoseOfOtherModelsAreRefused) {
  expect_tower_refusal(with_lone_file(draft_towers(64)), {"hidden size is 64", "--media"});
  expect_tower_refusal(with_lone_file(draft_towers(), R"("audio_config": {"attention_context_right": 4})"),
                       {"attention_context_right", "does not implement"});
  GgufDraft gemma3 = draft_mmproj();
  gemma3.keys = {{"general.architecture", "clip"}, {"clip.projector_type", "gemma3"}};
  const Files files = with(draft_gguf().files(), {{"mmproj.gguf", gemma3.bytes()}, {"empty/notes.txt", "none"}});
  expect_tower_refusal(files, {"mmproj.gguf", "not the mmproj of a Gemma 4"});
  expect_tower_refusal(files, {"model.gguf", "no image or audio weights"}, "model.gguf");
  expect_tower_refusal(files, {"empty", "no image or audio weights"}, "empty");
  expect_tower_refusal(files, {"nowhere", "no such file", "--media"}, "nowhere");
}

}  // namespace
}  // namespace gemlet
