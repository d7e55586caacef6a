#include "checkpoint/tower_samples.h"

#include "checkpoint/towers/mmproj_names.h"

namespace gemlet {
namespace {

using Sizes = std::vector<int64_t>;

Array zeros(const Sizes& shape) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  return {"F32", shape, std::string(4 * count, '\0')};
}

struct Drafter {
  void add(std::initializer_list<std::string> names, const Sizes& shape, const char* ending = ".weight") {
    for (const std::string& name : names) arrays[scope + name + ending] = zeros(shape);
  }

  void add_clipped(std::initializer_list<std::string> names, const Sizes& shape) {
    add(names, shape, ".linear.weight");
    for (const char* bound : {".input_min", ".input_max", ".output_min", ".output_max"}) add(names, {}, bound);
  }

  Arrays arrays;
  std::string scope;
};

void add_vision(Drafter& draft) {
  draft.scope = "vision_tower.";
  draft.add({"patch_embedder.input_proj"}, {8, 768});
  draft.add({"patch_embedder.position_embedding_table"}, {2, 6, 8}, "");
  draft.add({"std_bias", "std_scale"}, {8}, "");
  for (const char* scope : {"vision_tower.encoder.layers.0.", "vision_tower.encoder.layers.1."}) {
    draft.scope = scope;
    draft.add({"input", "post_attention", "pre_feedforward", "post_feedforward"}, {8}, "_layernorm.weight");
    draft.add({"self_attn.q_norm", "self_attn.k_norm"}, {8});
    draft.add_clipped({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, {16, 8});
    draft.add_clipped({"self_attn.o_proj"}, {8, 16});
    draft.add_clipped({"mlp.gate_proj", "mlp.up_proj"}, {11, 8});
    draft.add_clipped({"mlp.down_proj"}, {8, 11});
  }
}

void add_audio(Drafter& draft) {
  draft.scope = "audio_tower.subsample_conv_projection.";
  draft.add({"layer0.conv"}, {4, 1, 3, 3});
  draft.add({"layer0.norm"}, {4});
  draft.add({"layer1.conv"}, {2, 4, 3, 3});
  draft.add({"layer1.norm"}, {2});
  draft.add({"input_proj_linear"}, {16, 64});
  draft.scope = "audio_tower.";
  draft.add({"output_proj"}, {24, 16});
  draft.add({"output_proj"}, {24}, ".bias");
  draft.scope = "audio_tower.layers.0.";
  draft.add({"norm_pre_attn", "norm_post_attn", "norm_out", "lconv1d.pre_layer_norm", "lconv1d.conv_norm"}, {16});
  draft.add({"self_attn.per_dim_scale"}, {8}, "");
  draft.add({"self_attn.relative_k_proj"}, {16, 16});
  draft.add({"lconv1d.depthwise_conv1d"}, {16, 1, 5});
  draft.add_clipped({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.post"}, {16, 16});
  draft.add_clipped({"lconv1d.linear_start"}, {32, 16});
  draft.add_clipped({"lconv1d.linear_end"}, {16, 16});
  for (const char* scope : {"audio_tower.layers.0.feed_forward1.", "audio_tower.layers.0.feed_forward2."}) {
    draft.scope = scope;
    draft.add({"pre_layer_norm", "post_layer_norm"}, {16});
    draft.add_clipped({"ffw_layer_1"}, {20, 16});
    draft.add_clipped({"ffw_layer_2"}, {16, 20});
  }
}

}  // namespace

Arrays draft_towers(int hidden) {
  Drafter draft;
  draft.add({"embed_vision.embedding_projection"}, {hidden, 8});
  draft.add({"embed_audio.embedding_projection"}, {hidden, 24});
  add_vision(draft);
  add_audio(draft);
  return draft.arrays;
}

Arrays draft_embedders() {
  Drafter draft;
  draft.add({"embed_vision.embedding_projection"}, {32, 8});
  draft.add({"embed_audio.embedding_projection"}, {32, 640});
  draft.scope = "vision_embedder.";
  draft.add({"patch_ln1.weight", "patch_ln1.bias"}, {6912}, "");
  draft.add({"patch_dense"}, {8, 6912});
  draft.add({"patch_dense.bias", "patch_ln2.weight", "patch_ln2.bias", "pos_norm.weight", "pos_norm.bias"}, {8}, "");
  draft.add({"pos_embedding"}, {5, 2, 8}, "");
  return draft.arrays;
}

// The names are the reader's own. test_encoders.py checks those against the gguf package.
GgufDraft draft_mmproj(int hidden) {
  GgufDraft draft{{{"general.architecture", "clip"},
                   {"clip.vision.projector_type", "gemma4v"},
                   {"clip.vision.block_count", 2},
                   {"clip.audio.projector_type", "gemma4a"},
                   {"clip.audio.block_count", 1}}};
  for (auto [name, array] : draft_towers(hidden)) {
    if (array.shape.empty()) array.shape = {1};
    const size_t linear = name.find(".linear.");
    draft.arrays[mmproj_name(linear == name.npos ? name : name.substr(0, linear) + ".weight")] = array;
  }
  draft.arrays["v.patch_embd.weight"].shape = {8, 3, 16, 16};
  draft.arrays["a.blk.0.conv_dw.weight"].shape = {16, 5};
  return draft;
}

std::string safetensors_file(const Arrays& arrays) { return FolderDraft{{}, arrays}.files().at("model.safetensors"); }

}  // namespace gemlet
