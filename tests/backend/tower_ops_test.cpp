#include "backend/tower_ops.h"

#include "backend/op_test.h"

namespace gemlet {
namespace {

constexpr double kFloatError = 2e-6;
constexpr double kRoundedError = 3e-4;  // Inputs and weights each lose 0.01% to int16, or inputs 0.02% to float16.

Values part(const Values& row, int first, int count) { return {row.begin() + first, row.begin() + first + count}; }

Values clamped(Values values, Bounds bounds) {
  for (double& value : values) value = std::clamp<double>(value, bounds.least, bounds.most);
  return values;
}

// Attention for one head of one query, from its score for each row of `values`.
Values weighted_mean(const Values& scores, const Rows& values) {
  const double highest = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (const double score : scores) total += std::exp(score - highest);
  Values mean;
  for (size_t i = 0; i < scores.size(); ++i) add_scaled(mean, values[i], std::exp(scores[i] - highest) / total);
  return mean;
}

class TowerOpsTest : public OpTest {
 protected:
  TowerOps& ops() { return backend->tower_ops(); }

  Rows linear(const Rows& x, const StoredTensor& stored) {
    const Tensor out = output(static_cast<int>(x.size()), stored.rows);
    ops().linear({upload_rows(x)}, {backend->load_matrix(stored).get()}, out);
    return download(out);
  }

  double linear_error(const Rows& x, const StoredTensor& stored) {
    const Rows weight = decoded(stored);
    return error_of(linear(x, stored), map_rows(x, [&](const Values& row) { return times(weight, row); }));
  }

  Rows attend_all(const Rows& queries, const Rows& keys, const Rows& values, int head_dim) {
    const Tensor out = upload_rows(queries);
    ops().attend_all(out, upload_rows(keys), upload_rows(values), head_dim);
    return download(out);
  }

  double attention_error(const Rows& queries, const Rows& keys, const Rows& values, int head_dim) {
    Rows expected(queries.size());
    for (int first = 0; first < std::ssize(keys[0]); first += head_dim) {
      const auto head = [&](const Values& row) { return part(row, first, head_dim); };
      const Rows head_keys = map_rows(keys, head);
      const Rows head_values = map_rows(values, head);
      for (size_t row = 0; row < queries.size(); ++row) {
        const Values mean = weighted_mean(times(head_keys, head(queries[row])), head_values);
        expected[row].insert(expected[row].end(), mean.begin(), mean.end());
      }
    }
    return error_of(attend_all(queries, keys, values, head_dim), expected);
  }
};

TEST_P(TowerOpsTest, LinearTakesEveryFormat) {
  for (const WeightFormat& format : every_format()) {
    EXPECT_LT(linear_error(random_rows(7, 512), weights.make(format, 19, 512)), kRoundedError) << format.name();
  }
}

TEST_P(TowerOpsTest, LinearTakesAnyShape) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 16; ++trial) {
    const int rows = trial == 0 ? 200 : up_to(20);
    const int cols = trial == 1 ? 4304 : up_to(trial % 2 == 0 ? 20 : 600);
    const StoredTensor stored = weights.make({trial % 3 == 0 ? Encoding::f16 : Encoding::bf16}, 8 + up_to(140), cols);
    EXPECT_LT(linear_error(random_rows(rows, cols), stored), kRoundedError) << rows << " x " << cols;
  }
}

// A GPU gives so many rows to its library, which can neither scale nor clamp.
TEST_P(TowerOpsTest, LinearTakesManyRowsOfAnySize) {
  const StoredTensor stored = weights.make({Encoding::q8_0}, 24, 96);
  const Rows weight = decoded(stored);
  for (const float size : {1e-9F, 1.0F, 1e9F}) {
    const Bounds bounds{-2 * size, size};
    const Rows x = random_rows(150, 96, size);
    const Tensor out = output(150, 24);
    ops().linear({upload_rows(x)}, {backend->load_matrix(stored).get(), {}, bounds}, out);
    const Rows expected = map_rows(x, [&](const Values& row) { return clamped(times(weight, row), bounds); });
    EXPECT_LT(error_of(download(out), expected), kRoundedError) << size;
  }
}

TEST_P(TowerOpsTest, NormalizeTakesManyHeads) {
  const Rows x = random_rows(601, 72);
  const Values gains = random_rows(1, 72)[0];
  const Tensor heads = upload_rows(x);
  backend->normalize(heads, upload_norm(gains));
  EXPECT_LT(error_of(download(heads), map_rows(x, [&](const Values& row) { return normed(row, gains); })), kFloatError);
}

// A row times itself is the largest sum that integer kernels can meet.
TEST_P(TowerOpsTest, LinearNeverOverflows) {
  const StoredTensor stored = weights.make({Encoding::bf16}, 40, 1024);
  EXPECT_LT(linear_error(decoded(stored), stored), kRoundedError);
  for (const double size : {1e-12, 1.0, 1e12}) {
    Rows spikes(3, Values(1024, 0));
    spikes[0][5] = size;
    spikes[1][255] = spikes[1][256] = -size;
    EXPECT_LT(linear_error(spikes, stored), kRoundedError) << size;
  }
}

// One input 200 times the rest, as trained towers have, leaves their part of the result as exact as bfloat16 would.
TEST_P(TowerOpsTest, LinearKeepsSmallValuesBesideAnOutlier) {
  const StoredTensor stored = weights.make({Encoding::bf16}, 32, 768);
  const Rows weight = decoded(stored);
  const Rows small = random_rows(4, 768);
  Values outlier(768, 0);
  outlier[9] = 200;
  Rows x = small;
  for (Values& row : x) add_scaled(row, outlier, 1);
  Rows rest = linear(x, stored);
  for (Values& row : rest) add_scaled(row, times(weight, outlier), -1);
  EXPECT_LT(error_of(rest, map_rows(small, [&](const Values& row) { return times(weight, row); })), 1.0 / 256);
}

TEST_P(TowerOpsTest, LinearNormsAndClampsAndWritesOnlyItsColumns) {
  const StoredTensor stored = weights.make({Encoding::bf16}, 21, 72);
  const auto weight = backend->load_matrix(stored);
  const Linear clipped{weight.get(), {0.25F, 1}, {-0.125F, 0.25F}};
  const Values gains = random_rows(1, 72)[0];
  Rows x = random_rows(5, 72, 30);
  x.back()[70] = NAN;
  const Tensor wide = output(5, 23);
  ops().linear({upload_rows(x), upload_norm(gains)}, clipped, wide.columns(1, 21));

  x.pop_back();
  const Rows expected = map_rows(x, [&](const Values& row) {
    return clamped(times(decoded(stored), clamped(normed(row, gains), clipped.input)), clipped.output);
  });
  EXPECT_LT(error_of(download(wide.columns(1, 21)), expected), kRoundedError);
  const Rows all = download(wide);
  for (const Values& row : all) EXPECT_TRUE(std::isnan(row.front()) && std::isnan(row.back()));
  EXPECT_TRUE(std::isnan(all.back()[1]));
}

TEST_P(TowerOpsTest, AttentionSeesEveryRow) {
  for (const auto& [rows, heads, head_dim] :
       {std::tuple(1, 1, 8), {9, 3, 64}, {257, 2, 72}, {531, 1, 16}, {35, 1, 256}}) {
    const int cols = heads * head_dim;
    const Rows keys = random_rows(rows, cols, 2 / std::sqrt(static_cast<float>(head_dim)));
    EXPECT_LT(attention_error(random_rows(rows, cols), keys, random_rows(rows, cols), head_dim), 1e-3) << rows;
  }
}

TEST_P(TowerOpsTest, AttentionTakesFlatAndSharpScores) {
  const Rows keys = map_rows(random_rows(300, 32), [](const Values& row) { return normed(row); });
  const Rows equal(300, Values(32, -3));
  EXPECT_LT(attention_error(Rows(300, Values(32, 0)), keys, equal, 32), kRoundedError);
  const Rows sharp = map_rows(keys, [](const Values& row) { return normed(row, Values(32, 20)); });
  EXPECT_LT(attention_error(sharp, keys, random_rows(300, 32), 32), kRoundedError);
}

TEST_P(TowerOpsTest, ThreadsChangeNoBit) {
  const StoredTensor stored = weights.make({Encoding::bf16}, 48, 40);
  const Rows x = random_rows(270, 40);
  const auto run = [&] {
    const Rows y = linear(x, stored);
    return attend_all(y, y, y, 24);
  };
  const Rows usual = run();
  use_threads(1);
  EXPECT_EQ(run(), usual);
}

TEST_P(TowerOpsTest, RecentAttentionSeesAWindowAndDistances) {
  constexpr int kRows = 9;
  constexpr int kWindow = 4;
  const Rows queries = random_rows(kRows, 32);
  const Rows keys = random_rows(kRows, 32);
  const Rows values = random_rows(kRows, 32);
  const Rows by_distance = random_rows(kWindow, 32);
  const Tensor out = upload_rows(queries);
  ops().attend_recent(out, upload_rows(keys), upload_rows(values), upload_rows(by_distance), 16, 5);
  for (const int first : {0, 16}) {
    Rows expected;
    for (int i = 0; i < kRows; ++i) {
      Values scores;
      Rows seen;
      for (int j = std::max(0, i + 1 - kWindow); j <= i; ++j) {
        const Values query = part(queries[i], first, 16);
        const double score = dot(query, part(keys[j], first, 16)) + dot(query, part(by_distance[i - j], first, 16));
        scores.push_back(5 * std::tanh(score / 5));
        seen.push_back(part(values[j], first, 16));
      }
      expected.push_back(weighted_mean(scores, seen));
    }
    EXPECT_LT(error_of(download(out.columns(first, 16)), expected), kFloatError);
  }
}

TEST_P(TowerOpsTest, GatesMatchTheirFormulas) {
  Rows x = random_rows(3, 45, 4);
  x[0][0] = -200;
  const Rows factor = random_rows(3, 45);
  Rows gelu;
  Rows silu = x;
  for (size_t row = 0; row < x.size(); ++row) {
    gelu.push_back(gelu_times(x[row], factor[row]));
    for (double& value : silu[row]) value /= 1 + std::exp(-value);
  }
  const Tensor first = upload_rows(x);
  const Tensor second = upload_rows(x);
  ops().gate(Gate::gelu, first, upload_rows(factor));
  ops().gate(Gate::sigmoid, second, second);
  EXPECT_LT(error_of(download(first), gelu), kFloatError);
  EXPECT_LT(error_of(download(second), silu), kFloatError);
}

TEST_P(TowerOpsTest, LayerNormRemovesTheMean) {
  const Rows x = {random_rows(1, 43)[0], Values(43, 0.7)};
  const Rows gain_and_bias = random_rows(2, 43);
  const Tensor out = upload_rows(x);
  ops().layer_norm(out, {upload_norm(gain_and_bias[0]), upload_rows({gain_and_bias[1]}).data});
  const Rows expected = map_rows(x, [&](Values row) {
    add_scaled(row, Values(43, 1), -dot(row, Values(43, 1)) / 43);
    row = normed(row, gain_and_bias[0]);
    add_scaled(row, gain_and_bias[1], 1);
    return row;
  });
  EXPECT_LT(error_of(download(out), expected), kFloatError);
}

TEST_P(TowerOpsTest, ElementwiseOps) {
  const Tensor x = upload_rows({{1, -2, 3}, {-4, 5, 6}});
  ops().add(x, upload_rows({{1, 1, 1}, {2, 2, 2}}));
  ops().rectify(x);
  ops().shift_and_scale(x, upload_rows({{1, 2, 3}}).data, upload_rows({{2, -1, 0.5}}).data);
  EXPECT_EQ(download(x), (Rows{{6, -2, 3.5}, {2, -9, 5.5}}));
}

TEST_P(TowerOpsTest, PositionsAndPoolingFollowTheGrid) {
  const PlaceGrid grid{upload_rows(Rows(8, {0, 1})), 4};
  ops().add_positions(grid, upload_rows({{1, 0}, {2, 0}, {3, 0}, {4, 0}}), upload_rows({{0, 10}, {0, 20}}));
  EXPECT_EQ(download(grid.values)[6], (Values{3, 21}));
  const Tensor pooled = output(2, 2);
  ops().pool(grid, 2, 0.5F, pooled);
  EXPECT_EQ(download(pooled), (Rows{{3, 32}, {7, 32}}));
}

TEST_P(TowerOpsTest, EachHalfOfAHeadTurnsByOneAxis) {
  const Rows x = random_rows(6, 16);
  const Tensor out = upload_rows(x);
  ops().turn({out, 3}, 8, 100);
  Rows expected = x;
  for (int place = 0; place < 6; ++place) {
    for (const int n : {0, 1, 4, 5, 8, 9, 12, 13}) {
      const int position = n % 8 < 4 ? place % 3 : place / 3;
      const double angle = position * (n % 2 == 0 ? 1 : 0.1);
      expected[place][n] = x[place][n] * std::cos(angle) - x[place][n + 2] * std::sin(angle);
      expected[place][n + 2] = x[place][n + 2] * std::cos(angle) + x[place][n] * std::sin(angle);
    }
  }
  EXPECT_LT(error_of(download(out), expected), kFloatError);
}

TEST_P(TowerOpsTest, ConvolutionsSeeZerosOutside) {
  const PlaceGrid grid{upload_rows({{1, -1}, {2, -2}, {3, -3}, {4, -4}, {5, -5}, {6, -6}}), 3};
  const Tensor window = output(1, 18);
  ops().gather_windows(grid, 1, /*channels_first=*/true, window);
  EXPECT_EQ(download(window)[0], (Values{0, 0, 0, 2, 3, 0, 5, 6, 0, 0, 0, 0, -2, -3, 0, -5, -6, 0}));
  ops().gather_windows(grid, 0, /*channels_first=*/false, window);
  EXPECT_EQ(download(window)[0], (Values{0, 0, 0, 0, 0, 0, 0, 0, 1, -1, 2, -2, 0, 0, 4, -4, 5, -5}));

  const Tensor out = output(4, 1);
  ops().convolve_past(upload_rows({{1}, {2}, {3}, {4}}), upload_rows({{100}, {10}, {1}}), out);
  EXPECT_EQ(download(out), (Rows{{1}, {12}, {123}, {234}}));
}

GEMLET_ON_EVERY_BACKEND(TowerOpsTest);

}  // namespace
}  // namespace gemlet
