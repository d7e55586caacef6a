#include "model/decoder.h"

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "support/lone_cache.h"
#include "support/random_model.h"

namespace gemlet {
namespace {

using Logits = std::vector<float>;

class DecoderTest : public ::testing::Test {
 protected:
  struct Rows {
    KvCache* cache;
    int count;
  };

  // The logits of the step's last rows.
  std::vector<Logits> step(std::span<const int32_t> tokens, const std::vector<Rows>& parts, int logit_rows) {
    std::vector<SequenceRows> sequences;
    sequences.reserve(parts.size());
    for (const auto& [cache, count] : parts) sequences.push_back(pool.next(*cache, count));
    decoder.forward({tokens, sequences, logit_rows});
    for (const auto& [cache, count] : parts) cache->advance(count);
    std::vector<Logits> rows;
    for (int row = 0; row < logit_rows; ++row) {
      const Tensor logits = decoder.logits({row, 1});
      rows.emplace_back(logits.data, logits.data + logits.cols);
    }
    return rows;
  }

  std::vector<Logits> one_by_one(std::span<const int32_t> tokens, KvCache& cache) {
    std::vector<Logits> rows;
    for (const int32_t& token : tokens) rows.push_back(step({&token, 1}, {{&cache, 1}}, 1).front());
    return rows;
  }

  RandomModel model;
  std::unique_ptr<Backend> backend = make_cpu_backend("auto", 2);
  Decoder decoder{*backend, model.checkpoint, {.step_rows = 200}, [] {}};
  TestPool pool{*backend, model.checkpoint.config};
};

TEST_F(DecoderTest, RowsOfSeveralSequencesShareAStepAndKeepTheirBits) {
  const std::vector<int32_t> a = model.tokens(23, 1);
  const std::vector<int32_t> b = model.tokens(9, 2);
  std::array<KvCache, 4> caches;
  const std::vector<Logits> a_alone = one_by_one(a, caches[0]);
  const std::vector<Logits> b_alone = one_by_one(b, caches[1]);

  one_by_one(std::span(a).first(20), caches[2]);
  one_by_one(std::span(b).first(4), caches[3]);
  std::vector<int32_t> tokens(a.begin() + 20, a.end());
  tokens.insert(tokens.end(), b.begin() + 4, b.end());
  std::vector<Logits> expected = {a_alone.back()};  // The first two rows ask for none.
  expected.insert(expected.end(), b_alone.begin() + 4, b_alone.end());
  EXPECT_EQ(step(tokens, {{&caches[2], 3}, {&caches[3], 5}}, 6), expected);
}

TEST_F(DecoderTest, RowsWithoutLogitsLeaveTheSameCache) {
  const std::vector<int32_t> tokens = model.tokens(41);
  std::vector<Logits> last;
  for (const int logit_rows : {0, 40}) {
    KvCache cache;
    step(std::span(tokens).first(40), {{&cache, 40}}, logit_rows);
    last.push_back(one_by_one(std::span(tokens).last(1), cache).front());
  }
  EXPECT_EQ(last[0], last[1]);
}

TEST_F(DecoderTest, ACopyOfACacheGoesBackAndOnWithoutChangingTheOriginal) {
  const std::vector<int32_t> tokens = model.tokens(101);
  KvCache cache;
  const std::vector<Logits> cold = one_by_one(tokens, cache);
  cache.rewind(100);
  ASSERT_LE(cache.earliest_length(), 100 - kMaxDecodeRows);
  for (int length = cache.earliest_length(); length < 100; ++length) {
    KvCache fork = cache;
    fork.rewind(length);
    EXPECT_EQ(one_by_one(std::span(tokens).subspan(length, 1), fork).front(), cold[length]);
    one_by_one(model.tokens(3, 5), fork);
  }
  EXPECT_EQ(one_by_one(std::span(tokens).last(1), cache).front(), cold.back());
}

// The second chunk takes over the blocks that its own first rows read, unless a snapshot holds them.
TEST_F(DecoderTest, ALongStepGivesTheSameBitsInItsOwnBlocksAndInNewOnes) {
  const std::vector<int32_t> tokens = model.tokens(260);
  std::vector<Logits> results;
  for (const bool is_held : {false, true}) {
    KvCache cache;
    step(std::span(tokens).first(70), {{&cache, 70}}, 0);
    const KvCache snapshot = is_held ? cache : KvCache();
    results.push_back(step(std::span(tokens).subspan(70, 189), {{&cache, 189}}, 189).front());
    results.push_back(one_by_one(std::span(tokens).last(1), cache).front());
  }
  EXPECT_EQ(results[0], results[2]);
  EXPECT_EQ(results[1], results[3]);
}

}  // namespace
}  // namespace gemlet
