#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "checkpoint/promises.h"
#include "checkpoint/samples.h"

namespace gemlet {
namespace {

template <class T>
T any_below(T end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(0, end));
}

// The sample model in every container.
const std::vector<Files>& models() {
  static const std::vector<Files> kModels = {draft_safetensors().shards(2), draft_mlx().files(),
                                             draft_mlx().split_directory(1), draft_gguf().files(),
                                             draft_gguf().parts(3)};
  return kModels;
}

std::string& any_file(Files& files) { return std::next(files.begin(), any_below(std::ssize(files)))->second; }

// Headers are at the front. A digit put in place of a digit gets past the syntax to the checks behind it.
void mutate(std::string& bytes) {
  size_t position = any_below(std::min<size_t>(bytes.size(), any_below(2) == 0 ? 800 : 8000));
  if (any_below(2) == 0) {
    bytes[position] = static_cast<char>(any_below(256));
  } else if (position = bytes.find_first_of("0123456789", position); position != std::string::npos) {
    bytes[position] = static_cast<char>('0' + any_below(10));
  }
}

TEST(CheckpointProperties, AnyModelComesBackFromAnyContainer) {
  EXPECT_TRUE(rc::check([] {
    const int kv_heads = 1 + any_below(2);
    const Sample sample{.hidden = 32 * (1 + any_below(2)),
                        .heads = kv_heads * (1 + any_below(2)),
                        .kv_heads = kv_heads,
                        .mlp_width = 32 * (1 + any_below(2)),
                        .per_layer_width = 32 * any_below(2),
                        .experts = any_below(4),
                        .k_eq_v = any_below(2) == 0,
                        .borrows = any_below(2) == 0};
    Files files;
    if (any_below(3) == 0) {
      const GgufDraft draft = draft_gguf(sample, any_below(2) == 0);
      files = any_below(2) == 0 ? draft.files() : draft.parts(2 + any_below(3));
    } else {
      const FolderDraft draft = any_below(2) == 0
                                    ? draft_safetensors(sample)
                                    : draft_mlx(sample, *rc::gen::element(2, 3, 4, 5, 6, 8), 32 << any_below(2));
      files = any_below(2) == 0 ? draft.shards(1 + any_below(3)) : draft.split_directory(1 + any_below(5000));
    }
    const TemporaryFolder folder;
    const Checkpoint checkpoint = open_checkpoint(write_files(folder, files));
    check_promises(checkpoint);
    RC_ASSERT(checkpoint.config == sample.config());
    RC_ASSERT(wrong_tensors(checkpoint, sample) == std::vector<std::string>());
  }));
}

TEST(CheckpointProperties, AnyTruncationIsRefused) {
  EXPECT_TRUE(rc::check([] {
    Files files = models()[any_below(models().size())];
    std::string& bytes = any_file(files);
    bytes.resize(any_below(any_below(2) == 0 ? bytes.size() : std::min<size_t>(bytes.size(), 2000)));
    const TemporaryFolder folder;
    RC_ASSERT_FALSE(reads_soundly(open_checkpoint, write_files(folder, files)));
  }));
}

TEST(CheckpointProperties, AnyMutationIsRefusedOrHarmless) {
  for (const Files& model : models()) {
    EXPECT_TRUE(rc::check([&] {
      Files files = model;
      for (int left = any_below(3); left >= 0; --left) mutate(any_file(files));
      const TemporaryFolder folder;
      RC_CLASSIFY(reads_soundly(open_checkpoint, write_files(folder, files)), "harmless");
    }));
  }
}

TEST(VocabularyProperties, AnyMutationOrTruncationIsRefusedOrHarmless) {
  for (const Files& model :
       {GgufDraft{draft_gguf().keys}.files(), Files{{"tokenizer.json", draft_tokenizer().dump()}}}) {
    EXPECT_TRUE(rc::check([&] {
      Files files = model;
      std::string& bytes = any_file(files);
      mutate(bytes);
      if (any_below(4) == 0) bytes.resize(any_below(bytes.size()));
      const TemporaryFolder folder;
      RC_CLASSIFY(reads_soundly(read_vocabulary, write_files(folder, files)), "harmless");
    }));
  }
}

}  // namespace
}  // namespace gemlet
