#include "backend/op_test.h"

namespace gemlet {
namespace {

class Products : public OpTest {
 protected:
  bool of_encoder = false;

  Rows project(const StoredTensor& stored, const Rows& x) {
    const std::unique_ptr<Weight> weight =
        of_encoder ? backend->load_encoder_matrix(stored) : backend->load_matrix(stored);
    const Tensor out = output(static_cast<int>(x.size()), stored.rows);
    backend->project({upload_rows(x)}, *weight, out);
    return download(out);
  }

  double projection_error(const StoredTensor& stored, const Rows& x) {
    const Rows weight = decoded(stored);
    return error_of(project(stored, x), map_rows(x, [&](const Values& row) { return times(weight, row); }));
  }

  static double exact_limit(int rows) {
    return GetParam().exact_product_error + (rows > kMaxDecodeRows ? GetParam().long_product_error : 0);
  }

  // Bytes of extreme codes. In FP4, 0x7f is two values that cancel and 0x80 two zeros, so no error would be relative.
  static std::array<uint8_t, 2> signed_extremes(const WeightFormat& format) {
    const bool is_fp4 = format.encoding == Encoding::mxfp4 || format.encoding == Encoding::nvfp4;
    return is_fp4 ? std::array<uint8_t, 2>{0x77, 0xff} : std::array<uint8_t, 2>{0x7f, 0x80};
  }

  // Whole numbers with 127 in every block, which int8 holds exactly.
  Rows integer_rows(int rows, int cols) {
    Rows x(rows, Values(cols));
    for (Values& row : x) {
      for (int col = 0; col < cols; ++col) row[col] = col % 32 == 7 ? 127 : static_cast<int>(random() % 255) - 127;
    }
    return x;
  }
};
GEMLET_ON_EVERY_BACKEND(Products);

// The shapes leave a tail in every loop: of vectors along a row, of panels across rows, and of tiles of inputs.
TEST_P(Products, DecodeEveryFormatExactly) {
  for (const WeightFormat& format : every_format()) {
    for (const int cols :
         {format.block_values() == 256 ? 256 : 384, round_up(1120, std::max(32, format.block_values()))}) {
      const StoredTensor stored = weights.make(format, 37, cols);
      for (const int rows : {1, 7, 13}) {
        EXPECT_LT(projection_error(stored, integer_rows(rows, cols)), exact_limit(rows))
            << format.name() << ", " << rows << " x " << cols;
      }
    }
  }
}

// The CPU reads several parts of such a matrix by turns, and the ends of the longer parts by themselves. Its tasks are
// larger on one thread than on three, so some outputs take one way and then the other.
TEST_P(Products, DecodeTallMatricesExactlyAndWithTheSameBits) {
  std::vector<WeightFormat> formats = every_format();
  formats.push_back({.encoding = Encoding::affine, .bits = 4, .group = 32, .scale_type = Encoding::bf16});
  for (const WeightFormat& format : formats) {
    const StoredTensor stored = weights.make(format, 296, round_up(1120, std::max(32, format.block_values())));
    const Rows weight = decoded(stored);
    const Rows x = integer_rows(kMaxDecodeRows, stored.cols);
    use_threads(3);
    const Rows together = project(stored, x);
    const Rows expected = map_rows(x, [&](const Values& row) { return times(weight, row); });
    EXPECT_LT(error_of(together, expected), exact_limit(kMaxDecodeRows)) << format.name();
    use_threads(1);
    for (const int rows : {1, 2, 4, 5}) {
      EXPECT_TRUE(project(stored, Rows(x.end() - rows, x.end())) == Rows(together.end() - rows, together.end()))
          << format.name() << ", " << rows;
    }
  }
}

// The inputs are zero under the large scales, so the result shows whether the small ones beside them kept their bits.
TEST_P(Products, KeepSmallScalesBesideLargeOnes) {
  for (const float ratio : {7.0F, 40.0F, 30000.0F}) {
    weights.third_block_factor = ratio;
    const StoredTensor stored = weights.make({Encoding::q4_0}, 37, 1248);
    for (const int rows : {3, 10, 12}) {
      Rows x = integer_rows(rows, stored.cols);
      for (Values& row : x) {
        for (int col = 0; col < stored.cols; col += 96) std::fill_n(row.begin() + col, 32, 0);
      }
      EXPECT_LT(projection_error(stored, x), exact_limit(rows)) << ratio << ", " << rows;
    }
  }
}

TEST_P(Products, RoundOrdinaryInputsFinely) {
  for (const WeightFormat& format : every_format()) {
    const StoredTensor stored = weights.make(format, 96, 512);
    for (const int rows : {2, 10}) {
      EXPECT_LT(projection_error(stored, random_rows(rows, 512)), GetParam().product_error)
          << format.name() << ", " << rows;
    }
  }
}

// An outlier spoils the rounding of its own block of 32 inputs, and of no other.
TEST_P(Products, KeepAnOutlierToItsBlock) {
  const StoredTensor stored = weights.make({Encoding::q4_0}, 96, 512);
  const Rows weight = decoded(stored);
  for (const int rows : {2, 10}) {
    Rows outliers(rows, Values(512, 0));
    Rows x = random_rows(rows, 512);
    for (int row = 0; row < rows; ++row) {
      for (int col = row % 2 * 32; col < 512; col += 64) {
        std::fill_n(x[row].begin() + col, 32, 0);
        outliers[row][col] = x[row][col] = 16;
      }
    }
    Rows rest = project(stored, x);
    for (int row = 0; row < rows; ++row) {
      add_scaled(rest[row], times(weight, outliers[row]), -1);
      add_scaled(x[row], outliers[row], -1);
    }
    const Rows expected = map_rows(x, [&](const Values& row) { return times(weight, row); });
    EXPECT_LT(error_of(rest, expected), GetParam().product_error + 3 * GetParam().long_product_error) << rows;
  }
}

TEST_P(Products, DoNotSaturateOnExtremeCodes) {
  for (const WeightFormat& format : every_format()) {
    const auto [highest, lowest] = signed_extremes(format);
    for (const uint8_t fill : std::array<uint8_t, 4>{0x00, highest, lowest, 0xff}) {
      const StoredTensor stored = weights.make(format, 16, 256, 1, fill);
      for (const int rows : {2, 9}) {
        Rows x(rows, Values(256, 127));
        x.back() = Values(256, -127);
        EXPECT_LT(projection_error(stored, x), exact_limit(rows)) << format.name() << ", " << int{fill};
      }
    }
  }
}

TEST_P(Products, GiveDecodeRowsTheSameBitsAtAnyWidthAndThreadCount) {
  for (const WeightFormat& format : every_format()) {
    const int cols = 4352;  // More than a cache holds of eight inputs.
    const StoredTensor stored = weights.make(format, 40, cols);
    const Rows x = random_rows(kMaxDecodeRows, cols);
    use_threads(3);
    const Rows together = project(stored, x);
    use_threads(1);
    for (int rows = 1; rows < kMaxDecodeRows; ++rows) {
      EXPECT_EQ(project(stored, Rows(x.end() - rows, x.end())), Rows(together.end() - rows, together.end()))
          << format.name();
    }
  }
}

TEST_P(Products, PassNaNOn) {
  const StoredTensor stored = weights.make({Encoding::q4_0}, 16, 256);
  for (const int rows : {2, 9}) {
    Rows x = random_rows(rows, 256);
    x[0][100] = NAN;
    x[1] = Values(256, 0);
    const Rows out = project(stored, x);
    EXPECT_TRUE(std::isnan(out[0][3]));
    EXPECT_EQ(out[1], Values(16, 0));
  }
}

// Rounding 8-bit weights and their inputs anew, each to 178 / sqrt(32) steps for a deviation, errs by 1.3%.
TEST_P(Products, RoundAnEncodersWeightsFinely) {
  of_encoder = true;
  for (const WeightFormat& format : every_format()) {
    const bool has_8_bits = format.encoding == Encoding::q8_0 || format.bits == 8;
    const double limit = GetParam().product_error + (has_8_bits && GetParam().name != "plain" ? 0.013 : 0);
    for (const int cols : {256, round_up(1120, std::max(32, format.block_values()))}) {
      const StoredTensor stored = weights.make(format, 37, cols);
      for (const int rows : {3, 13}) {
        EXPECT_LT(projection_error(stored, random_rows(rows, cols)), limit)
            << format.name() << ", " << rows << " x " << cols;
      }
    }
  }
}

// A sum is greatest when the inputs are the weights themselves, and a pair's when two inputs stand out.
TEST_P(Products, DoNotOverflowWithAnEncodersWeights) {
  of_encoder = true;
  for (const WeightFormat& format : every_format()) {
    const auto [highest, lowest] = signed_extremes(format);
    for (const auto fill : {std::optional<uint8_t>(), std::optional(highest), std::optional(lowest)}) {
      if (fill && format.block_values() == 1) continue;
      const StoredTensor stored = weights.make(format, 16, 256, 1, fill);
      Rows x = decoded(stored);
      EXPECT_LT(projection_error(stored, x), 0.03) << format.name();
      for (Values& row : x) {
        for (int col = 0; col < 256; ++col) row[col] = col % 64 >= 2 ? 0 : row[col] > 0 ? 1e6 : -1e6;
      }
      EXPECT_LT(projection_error(stored, x), 0.03) << format.name();
    }
  }
}

TEST_P(Products, PassNaNOnThroughAnEncodersWeights) {
  of_encoder = true;
  for (const Encoding encoding : {Encoding::bf16, Encoding::q8_0}) {
    const StoredTensor stored = weights.make({encoding}, 16, 256);
    for (const int col : {100, 102}) {
      Rows x(2, Values(256, 0));
      x[0][col] = NAN;
      const Rows out = project(stored, x);
      EXPECT_TRUE(std::isnan(out[0][3]));
      EXPECT_EQ(out[1], Values(16, 0));
    }
  }
}

TEST_P(Products, ShareANormedInputBetweenFormats) {
  const std::array stored = {weights.make({Encoding::q4_k}, 64, 256), weights.make({Encoding::q6_k}, 32, 256),
                             weights.make({Encoding::q4_k}, 96, 256)};
  const std::array loaded = {backend->load_matrix(stored[0]), backend->load_matrix(stored[1]),
                             backend->load_matrix(stored[2])};
  const Values norm = random_rows(1, 256)[0];
  for (const int rows : {1, 5, 256}) {
    const Rows x = random_rows(rows, 256, 30);
    const std::array<Projection, 3> projections = {{{loaded[0].get(), output(rows, 64)},
                                                    {loaded[1].get(), output(rows, 32)},
                                                    {loaded[2].get(), output(rows, 64)}}};
    backend->project({upload_rows(x), upload_norm(norm)}, projections);
    for (size_t i = 0; i < projections.size(); ++i) {
      Rows weight = decoded(stored[i]);
      weight.resize(projections[i].out.cols);  // The last wants only its leading outputs.
      const Rows expected = map_rows(x, [&](const Values& row) { return times(weight, normed(row, norm)); });
      EXPECT_LT(error_of(download(projections[i].out), expected), 1.5 * GetParam().product_error) << rows << ", " << i;
    }
  }
}

// A back end may do the sum in the product's own launches, unless a read comes between the two.
TEST_P(Products, FollowASumOfTheirInput) {
  constexpr int kCols = 1344;
  const StoredTensor stored = weights.make({Encoding::q4_0}, 48, kCols);
  const std::unique_ptr<Weight> weight = backend->load_matrix(stored);
  const Rows plain = decoded(stored);
  const Rows norms = random_rows(2, kCols);
  for (const int rows : {1, 5}) {
    const Rows first = random_rows(rows, kCols);
    const Rows branch = random_rows(rows, kCols, 100);
    const auto run = [&](bool reads_between) {
      const Input in{upload_rows(first), upload_norm(norms[1])};
      const Tensor out = output(rows, 48);
      backend->add_normed(in.x, upload_rows(branch), upload_norm(norms[0]), 0.5F);
      if (reads_between) download(in.x);
      backend->project(in, *weight, out);
      return std::pair(download(in.x), download(out));
    };
    Rows sums(rows);
    for (int row = 0; row < rows; ++row) {
      add_scaled(sums[row], first[row], 0.5);
      add_scaled(sums[row], normed(branch[row], norms[0]), 0.5);
    }
    const Rows expected = map_rows(sums, [&](const Values& row) { return times(plain, normed(row, norms[1])); });
    const auto together = run(/*reads_between=*/false);
    EXPECT_LT(error_of(together.first, sums), 1e-6) << rows;
    EXPECT_LT(error_of(together.second, expected), 1.5 * GetParam().product_error) << rows;
    if (GetParam().name.starts_with("vulkan")) {
      EXPECT_EQ(run(/*reads_between=*/true), together) << rows;
    }
  }
}

TEST_P(Products, GateWithoutOverflowingSixteenBits) {
  const StoredTensor gate = weights.make({Encoding::q4_0}, 96, 256);
  const StoredTensor up = weights.make({Encoding::affine, 8, 64}, 96, 256);
  const std::array loaded = {backend->load_matrix(gate), backend->load_matrix(up)};
  const std::array plain = {decoded(gate), decoded(up)};
  for (const float deviation : {10.0F, 3000.0F}) {
    for (const int rows : {3, 21}) {
      const Rows x = random_rows(rows, 256, deviation);
      const Rows expected =
          map_rows(x, [&](const Values& row) { return gelu_times(times(plain[0], row), times(plain[1], row)); });
      const Tensor out = output(rows, 96);
      backend->project_gated({upload_rows(x)}, *loaded[0], *loaded[1], out);
      EXPECT_LT(error_of(download(out), expected), 2 * GetParam().product_error);
    }
  }
}

TEST_P(Products, GateAFactorThatIsPartOfAWiderTensor) {
  const StoredTensor stored = weights.make({Encoding::f32}, 64, 256);
  const std::unique_ptr<Weight> gate = backend->load_matrix(stored);
  for (const int rows : {2, 11}) {
    const Rows x = random_rows(rows, 256, 4);
    const Tensor factor = upload_rows(random_rows(rows, 192)).columns(64, 64);
    Rows expected = download(factor);
    for (int row = 0; row < rows; ++row) expected[row] = gelu_times(times(decoded(stored), x[row]), expected[row]);
    const Tensor out = output(rows, 64);
    backend->project_gated({upload_rows(x)}, *gate, factor, out);
    EXPECT_LT(error_of(download(out), expected), GetParam().product_error);
  }
}

}  // namespace
}  // namespace gemlet
