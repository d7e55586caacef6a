#include "backend/op_test.h"
#include "base/rounding.h"

namespace gemlet {
namespace {

class LowRankProducts : public OpTest {
 protected:
  struct Factors {
    Rows a;  // [rank, inputs]
    Rows b;  // [outputs, rank]
    LowRank loaded;
  };

  Factors random_factors(int rank, int inputs, int outputs) {
    constexpr int kBlock = LowRank::kBlockOutputs;
    Factors factors{random_rows(rank, inputs), random_rows(outputs, rank)};
    std::vector<uint16_t> halves(static_cast<size_t>(rank) * (inputs + round_up(outputs, kBlock)));
    const auto put = [&](double& value, int at) {
      value = f16_to_float(halves[at] = nearest_f16(static_cast<float>(value)));
    };
    for (int k = 0; k < rank; ++k) {
      for (int i = 0; i < inputs; ++i) put(factors.a[k][i], k * inputs + i);
      for (int i = 0; i < outputs; ++i)
        put(factors.b[i][k], rank * inputs + (i / kBlock * rank + k) * kBlock + i % kBlock);
    }
    const uint16_t* loaded = upload(halves);
    factors.loaded = {loaded, loaded + ptrdiff_t{rank} * inputs, rank, 0.01F};
    return factors;
  }
};
GEMLET_ON_EVERY_BACKEND(LowRankProducts);

TEST_P(LowRankProducts, AreAddedToTheLeadingOutputsOfEachTarget) {
  for (const auto& [rows, inputs] : {std::pair(1, 1568), {2, 12320}, {8, 32}, {9, 96}, {10, 2080}, {70, 1056}}) {
    const Rows x = random_rows(rows, inputs, 30);
    const Values weight = random_rows(1, inputs)[0];
    const bool is_normed = rows % 2 == 1;
    std::vector<LowRankProjection> projections;
    std::vector<Rows> expected;
    for (const auto& [rank, outputs, wanted] : {std::tuple(8, 3, 3), {40, 640, 321}, {16, 64, 64}}) {
      const Factors factors = random_factors(rank, inputs, outputs);
      Rows& sums = expected.emplace_back(random_rows(rows, outputs));
      projections.push_back({factors.loaded, output(rows, rank), upload_rows(sums).columns(0, wanted)});
      for (int row = 0; row < rows; ++row) {
        Values change = times(factors.b, times(factors.a, is_normed ? normed(x[row], weight) : x[row]));
        std::fill(change.begin() + wanted, change.end(), 0);
        add_scaled(sums[row], change, factors.loaded.scale);
      }
    }
    backend->add_low_rank({upload_rows(x), is_normed ? std::optional(upload_norm(weight)) : std::nullopt}, projections);
    for (size_t i = 0; i < projections.size(); ++i) {
      const Tensor out = projections[i].out;
      EXPECT_LT(error_of(download(out.columns(0, out.stride)), expected[i]), 2e-5) << rows << " rows, target " << i;
    }
  }
}

TEST_P(LowRankProducts, GiveADecodeRowTheSameBitsBesideOthers) {
  const Factors factors = random_factors(16, 1536, 300);
  const Rows x = random_rows(kMaxDecodeRows, 1536);
  const auto last_of = [&](int rows) {
    const LowRankProjection only{factors.loaded, output(rows, 16), upload_rows(Rows(rows, Values(300, 1)))};
    backend->add_low_rank({upload_rows(Rows(x.end() - rows, x.end())), Norm{nullptr, kEpsilon}}, {&only, 1});
    return download(only.out).back();
  };
  for (int rows = 2; rows <= kMaxDecodeRows; ++rows) EXPECT_EQ(last_of(rows), last_of(1)) << rows;
}

}  // namespace
}  // namespace gemlet
