#include "engine/cache/kv_choice.h"

#include <gtest/gtest.h>

#include "model/kv_format.h"

namespace gemlet {
namespace {

const BackendTraits kTraits;

// What decides the cache of a released model.
struct Size {
  std::string name;
  int hidden_size;
  int layers;
  int borrowers;
  int window;
  int sliding_heads;
  int full_heads;
  bool values_from_keys;

  Checkpoint checkpoint() const {
    Checkpoint made{.path = "/absent/model.gguf", .config = {.hidden_size = hidden_size}};
    const int owners = layers - borrowers;
    for (int i = 0; i < layers; ++i) {
      const bool is_full = i % 6 == 5;
      LayerConfig layer = is_full ? LayerConfig{0, 512, full_heads, 1e6F, 64, values_from_keys}
                                  : LayerConfig{window, 256, sliding_heads, 1e4F, 128};
      layer.kv_donor = i < owners ? i : owners - (is_full ? 1 : 2);
      made.config.layers.push_back(layer);
    }
    return made;
  }

  Config with(const std::string& kv) const {
    Checkpoint chosen = checkpoint();
    std::vector<std::string> notes;
    choose_kv_formats(chosen, {.kv = kv}, notes);
    return chosen.config;
  }
};

const Size kE4b{"e4b", 2560, 42, 18, 512, 2, 2, false};
const Size k12b{"12B", 3840, 48, 0, 1024, 8, 1, true};
const Size k26b{"26B-A4B", 2816, 30, 0, 1024, 8, 2, true};

TEST(KvChoice, TheBuiltInTablesAreThePublishedFiles) {
  const std::filesystem::path folder = GEMLET_SHARED "/checkpoints";
  if (!std::filesystem::is_directory(folder)) GTEST_SKIP() << "needs the folder ../shared";
  for (const Size& size : {kE4b, k12b, k26b}) {
    const auto file = folder / ("mlx-community-gemma-4-" + size.name + "-it-OptiQ-4bit") / "kv_config.json";
    EXPECT_TRUE(size.with("mixed") == size.with(file.string())) << size.name;
  }
}

TEST(KvChoice, TheBuiltInTablesSaveMoreThanHalfAt32K) {
  for (const Size& size : {kE4b, k12b, k26b}) {
    EXPECT_LT(2 * KvLayout(size.with("mixed"), kTraits).bytes(32768), KvLayout(size.with("16"), kTraits).bytes(32768));
  }
}

TEST(KvChoice, OneProjectionMeans640ValuesAHead) {
  for (const auto& [kv, bytes] : {std::pair("16", 640 * 2), {"8", 640 + 40}, {"4", 640 / 2 + 40}}) {
    const HeadBytes head = kv_head_bytes(k12b.with(kv).layers[5], kTraits);
    EXPECT_EQ(head.keys + head.values, bytes);
  }
}

}  // namespace
}  // namespace gemlet
