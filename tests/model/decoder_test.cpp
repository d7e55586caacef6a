#include "model/decoder.h"

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "support/random_model.h"

namespace gemlet {
namespace {

using Logits = std::vector<float>;

class DecoderTest : public ::testing::Test {
 protected:
  KvCache new_cache() { return {*backend, model.checkpoint.config, 200}; }

  // The logits of the step's last rows.
  std::vector<Logits> step(std::span<const int32_t> tokens, const std::vector<SequenceRows>& sequences,
                           int logit_rows) {
    decoder.forward({tokens, sequences, logit_rows});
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
  Decoder decoder{*backend, model.checkpoint, {.step_rows = 64}, [] {}};
};

TEST_F(DecoderTest, RowsOfSeveralSequencesShareAStepAndKeepTheirBits) {
  const std::vector<int32_t> a = model.tokens(23, 1);
  const std::vector<int32_t> b = model.tokens(9, 2);
  std::array caches = {new_cache(), new_cache(), new_cache(), new_cache()};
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
    KvCache cache = new_cache();
    step(std::span(tokens).first(40), {{&cache, 40}}, logit_rows);
    last.push_back(one_by_one(std::span(tokens).last(1), cache).front());
  }
  EXPECT_EQ(last[0], last[1]);
}

TEST_F(DecoderTest, ACacheGoesBackAsFarAsItsRingsAllowAndOtherwiseEmpties) {
  const std::vector<int32_t> tokens = model.tokens(40);
  for (const int length : {10, 40}) {
    for (int back = 1; back < length; ++back) {
      KvCache cache = new_cache();
      const std::vector<Logits> cold = one_by_one(std::span(tokens).first(length), cache);
      cache.rewind(length - back);
      const bool is_held = length == 10 || back <= kMaxDecodeRows + 1;
      ASSERT_EQ(cache.length(), is_held ? length - back : 0);
      if (is_held) {
        EXPECT_EQ(one_by_one(std::span(tokens).subspan(length - back, 1), cache).front(), cold[length - back]);
      }
    }
  }
}

}  // namespace
}  // namespace gemlet
