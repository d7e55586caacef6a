#include <gtest/gtest.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "model/decoder.h"
#include "support/lone_cache.h"
#include "support/random_model.h"

namespace gemlet {
namespace {

class Pictures : public ::testing::Test {
 protected:
  // The stream at the picture's first row, with the tokens before `cut` in a step of their own.
  std::vector<float> first_row(std::span<const int32_t> tokens, RowRange picture, int cut) {
    TestPool pool(*backend, model.checkpoint.config);
    KvCache cache;
    if (cut > 0) {
      decoder.forward({tokens.first(cut), std::array{pool.next(cache, cut)}});
      cache.advance(cut);
    }
    const int rows = static_cast<int>(tokens.size()) - cut;
    decoder.forward({.tokens = tokens.subspan(cut),
                     .sequences = std::array{pool.next(cache, rows)},
                     .logit_rows = static_cast<int>(tokens.size()) - picture.first,
                     .blocks = std::array{RowRange{picture.first - cut, picture.count}}});
    const Tensor out = decoder.final_rows();
    return {out.data, out.data + out.cols};
  }

  RandomModel model;
  std::unique_ptr<Backend> backend = make_cpu_backend("plain", 1);
  Decoder decoder{*backend, model.checkpoint, {.step_rows = 512}, [] {}};
};

TEST_F(Pictures, ARowSeesToTheEndOfItsPictureAcrossTiles) {
  const RowRange picture{backend->traits().tile_rows - 10, 30};
  std::vector<int32_t> tokens = model.tokens(picture.end() + 1);
  const std::vector<float> across = first_row(tokens, picture, 0);
  const std::vector<float> in_one_tile = first_row(tokens, picture, picture.first - 1);
  for (size_t i = 0; i < across.size(); ++i) EXPECT_NEAR(across[i], in_one_tile[i], 1e-4 * std::abs(across[i]) + 1e-7);

  tokens[picture.end()] ^= 1;
  EXPECT_EQ(first_row(tokens, picture, 0), across);
  tokens[picture.end() - 1] ^= 1;
  EXPECT_NE(first_row(tokens, picture, 0), across);
}

}  // namespace
}  // namespace gemlet
