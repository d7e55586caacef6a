// The runner on a drive that is slow, erratic or failing. The linker sends the library's every pread through here.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "engine/probing/lone_prompt.h"
#include "support/errors.h"
#include "support/random_model.h"

namespace {

enum class Drive : uint8_t { sound, erratic, short_reads, no_direct_reads, failing };
std::atomic<Drive> drive = Drive::sound;
std::atomic<uint32_t> reads = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" ssize_t __real_pread(int descriptor, void* out, size_t bytes, off_t offset);
extern "C" ssize_t __wrap_pread(int descriptor, void* out, size_t bytes, off_t offset) {
  const uint32_t noise = ++reads * 2654435761U >> 16;
  const bool is_direct = (::fcntl(descriptor, F_GETFL) & O_DIRECT) != 0;
  const bool is_expert = bytes > 1000;  // As opposed to a row of the table.
  if (drive == Drive::erratic && is_expert && noise % 2 == 0)
    std::this_thread::sleep_for(std::chrono::microseconds(noise % 200));
  if (drive == Drive::short_reads) bytes = std::min<size_t>(bytes, is_direct ? 4096 : 1 + noise % 3000);
  if ((drive == Drive::no_direct_reads && is_direct) || (drive == Drive::failing && is_expert && noise % 8 != 0)) {
    errno = drive == Drive::failing ? EIO : EINVAL;
    return -1;
  }
  return __real_pread(descriptor, out, bytes, offset);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace gemlet {
namespace {

struct Loaded {
  static Options on_the_cpu(Options options) {
    options.device = Device::cpu;
    options.memory = kGiB;
    options.draft = "off";
    return options;
  }

  Loaded(const RandomModel& model, const Options& options) : setup(model.checkpoint, on_the_cpu(options)) {}

  // Appends tokens, and returns every one's logits if asked to.
  std::vector<float> read(std::span<const int32_t> tokens, const RunHooks& hooks = {}, bool with_logits = false) {
    TokenIds& ids = sequence.text.ids;
    ids.resize(sequence.cache.length());
    ids.insert(ids.end(), tokens.begin(), tokens.end());
    std::vector<float> all;
    LonePrompt how{.hooks = hooks, .chunk = setup.plan().prefill_chunk()};
    how.on_chunk = [&](RowRange whole) {
      for (int row = 0; row < whole.count; row += kMaxDecodeRows) {
        const Tensor rows = runner.decoder().logits({row, std::min(kMaxDecodeRows, whole.count - row)});
        all.insert(all.end(), rows.data, rows.row(rows.rows));
      }
    };
    if (with_logits) how.whole_from = 0;
    read_alone(runner, sequence, static_cast<int>(tokens.size()), how);
    return all;
  }

  // Every logit of a prompt read in chunks, and of a few tokens decoded after it.
  std::vector<float> logits(std::span<const int32_t> tokens, const RunHooks& hooks = {}) {
    sequence.cache = {};
    std::vector<float> all = read(tokens.first(tokens.size() - 3), hooks, true);
    for (const int32_t& token : tokens.last(3)) std::ranges::copy(read({&token, 1}, hooks), std::back_inserter(all));
    return all;
  }

  Setup setup;
  Ledgers ledgers = setup.placement().open_ledgers();
  Runner runner{setup.backend(), setup, ledgers, nullptr, {}};
  Sequence sequence{EncodedPrompt()};
};

class Streaming : public ::testing::Test {
 protected:
  ~Streaming() override { drive = Drive::sound; }

  RandomModel model;
  std::vector<int32_t> tokens = model.tokens(30);
};

TEST_F(Streaming, NoCacheSizeOrOrderOfCompletionsChangesABit) {
  EXPECT_TRUE(rc::check([&](uint32_t seed) {
    const auto any = [](int most) { return *rc::gen::resize(100, rc::gen::inRange(1, most + 1)); };
    const int chunk = any(30);
    const std::vector<int32_t> ids = model.tokens(3 + any(24), seed);
    const std::vector<float> resident = Loaded(model, {.threads = 1, .prefill_chunk = chunk}).logits(ids);
    drive = Drive::erratic;
    reads = seed;
    RC_ASSERT(Loaded(model, {.threads = any(3), .prefill_chunk = chunk, .expert_slots = any(60)}).logits(ids) ==
              resident);
  }));
}

TEST_F(Streaming, GuessesAtTheNextLayerChangeNothing) {
  const std::vector<int32_t> ids = model.tokens(150);  // Long enough for guesses to be trusted.
  const std::vector<float> resident = Loaded(model, {.prefill_chunk = 1}).logits(ids);
  drive = Drive::erratic;
  for (const int slots : {7, 14}) {
    Loaded streamed(model, {.prefill_chunk = 1, .expert_slots = slots});
    EXPECT_EQ(streamed.logits(ids), resident);
    EXPECT_GT(streamed.runner.expert_counts().value().guessed, 0);
  }
}

TEST_F(Streaming, APromptReadsAheadIntoTheNextLayerAndChangesNothing) {
  const std::vector<int32_t> ids = model.tokens(153);  // Only three are decoded, too few for their guesses to be read.
  const std::vector<float> resident = Loaded(model, {.prefill_chunk = 15}).logits(ids);
  drive = Drive::erratic;
  Loaded streamed(model, {.prefill_chunk = 15, .expert_slots = 32});
  EXPECT_EQ(streamed.logits(ids), resident);
  EXPECT_GT(streamed.runner.expert_counts().value().guessed, 0);
}

TEST_F(Streaming, ShortReadsAreFinishedAndDirectReadsAreOptional) {
  const std::vector<float> resident = Loaded(model, {}).logits(tokens);
  for (const Drive kind : {Drive::short_reads, Drive::no_direct_reads}) {
    drive = kind;
    EXPECT_EQ(Loaded(model, {.expert_slots = 7}).logits(tokens), resident);
  }
}

TEST_F(Streaming, AReadErrorFailsItsRequestAndSpoilsNoLaterOne) {
  const std::vector<float> resident = Loaded(model, {}).logits(tokens);
  Loaded streamed(model, {.expert_slots = 59});
  for (const int length : {4, 30}) {
    drive = Drive::failing;
    EXPECT_THAT([&] { streamed.logits(std::span(tokens).first(length)); },
                FailsWith(ErrorKind::io, "Input/output error", "drive"));
    EXPECT_EQ(streamed.sequence.cache.length(), 0);
  }
  drive = Drive::sound;
  EXPECT_EQ(streamed.logits(tokens), resident);
}

TEST_F(Streaming, AFileThatShrinksIsNamed) {
  Loaded streamed(model, {.expert_slots = 3});
  streamed.logits(tokens);
  const File& file = *model.checkpoint.tensor("layers.1.experts.down_proj").data.file;
  std::filesystem::resize_file(file.path(), file.size() / 3);
  EXPECT_THAT([&] { streamed.logits(tokens); }, FailsWith(ErrorKind::io, file.path().string(), "cut short"));
}

TEST_F(Streaming, ARequestCanBeCancelledAtAnyLayer) {
  const std::vector<float> resident = Loaded(model, {}).logits(tokens);
  for (const int slots : {20, 32}) {  // With the second, guesses at the next layer are being read by then.
    Loaded streamed(model, {.expert_slots = slots});
    for (int checks = 0; checks < 10; ++checks) {  // Before each of five steps, and after each layer of the long one.
      int left = checks;
      const RunHooks hooks{.should_stop = [&] { return left-- == 0; }};
      EXPECT_THAT([&] { streamed.logits(tokens, hooks); }, FailsWith(ErrorKind::cancelled, "interrupted"));
      EXPECT_EQ(streamed.logits(tokens), resident);
    }
  }
}

TEST_F(Streaming, StoppingAnAnswerKeepsTheConversation) {
  Loaded streamed(model, {.expert_slots = 20});
  streamed.read(tokens, {});
  int left = 1;
  const RunHooks hooks{.should_stop = [&] { return left-- == 0; }};
  streamed.read(std::span(tokens).first(1), hooks);
  EXPECT_THAT([&] { streamed.read(std::span(tokens).first(1), hooks); }, FailsWith(ErrorKind::cancelled));
  EXPECT_EQ(streamed.sequence.cache.length(), tokens.size() + 1);
}

TEST_F(Streaming, AChunkReadsEachExpertAtMostOnce) {
  Loaded streamed(model, {.expert_slots = 2});
  streamed.read(model.tokens(700), {});
  // The chunk stops at the keys of the third layer; the last token takes three experts in each of five.
  EXPECT_LE(streamed.runner.expert_counts().value().misses, 2 * 12 + 5 * 3);
}

}  // namespace
}  // namespace gemlet
