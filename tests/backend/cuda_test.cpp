// The paths that only the CUDA back end has: fused launches, graphs, cuBLAS, and products of a batch.
#include "backend/op_test.h"

namespace gemlet {
namespace {

class Cuda : public OpTest {
 protected:
  // Steps like the decoder's, whose products write where the last branch lay. With `apart`, each op ends before the
  // next is known, so nothing can be fused or replayed.
  Rows run_steps(const Rows& start, const std::array<StoredTensor, 3>& stored, const Values& norm_weight, bool apart) {
    const std::array loaded = {backend->load_matrix(stored[0]), backend->load_matrix(stored[1]),
                               backend->load_matrix(stored[2])};
    const Tensor x = upload_rows(start);
    const Tensor gated = output(x.rows, stored[0].rows);
    const Tensor branch = output(x.rows, x.cols);
    const Norm norm = upload_norm(norm_weight);
    const auto end_op = [&] {
      if (apart) backend->synchronize();
    };
    for (int step = 0; step < 5; ++step) {
      for (int layer = 0; layer < 16; ++layer) {
        const bool swaps = layer % 2 == 1;
        const Tensor middle = swaps ? branch : gated;
        const Tensor last = swaps ? gated : branch;
        backend->project_gated({x, norm}, *loaded[0], *loaded[1], middle);
        backend->project({middle}, *loaded[2], last);
        if (layer % 4 == 3) backend->normalize(last, norm);
        end_op();
        backend->add_normed(x, last, norm, 0.7F);
        end_op();
      }
      backend->synchronize();
    }
    return download(x);
  }

  void expect_product(const StoredTensor& stored, int rows) {
    const std::unique_ptr<Weight> weight = backend->load_matrix(stored);
    const Rows x = random_rows(rows, stored.cols);
    const Tensor out = output(rows, stored.rows);
    backend->project({upload_rows(x)}, *weight, out);
    const Rows plain = decoded(stored);
    EXPECT_LT(error_of(download(out), map_rows(x, [&](const Values& row) { return times(plain, row); })),
              GetParam().product_error)
        << stored.format.name() << ", " << rows << " x " << stored.cols;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Cuda, ::testing::Values(backend_cases().back()), ::testing::PrintToStringParamName());

TEST_P(Cuda, FusingAndReplayingChangeNoBit) {
  for (const int width : {256, 2816}) {
    const std::array stored = {weights.make({Encoding::q4_0}, width, width),
                               weights.make({Encoding::q4_0}, width, width),
                               weights.make({Encoding::q8_0}, width, width)};
    const Values norm = random_rows(1, width)[0];
    for (const int rows : {1, 2, 8, 27, 35, 130}) {
      const Rows x = random_rows(rows, width);
      EXPECT_TRUE(run_steps(x, stored, norm, false) == run_steps(x, stored, norm, true)) << rows << " x " << width;
    }
  }
}

// A batch takes other kernels, which hand their results on already rounded.
TEST_P(Cuda, ManyRowsAgreeWithAFew) {
  const std::array stored = {weights.make({Encoding::q4_0}, 1088, 1088), weights.make({Encoding::q4_0}, 1088, 1088),
                             weights.make({Encoding::q8_0}, 1088, 1088)};
  const std::array loaded = {backend->load_matrix(stored[0]), backend->load_matrix(stored[1]),
                             backend->load_matrix(stored[2])};
  const Norm norm = upload_norm(random_rows(1, 1088)[0]);
  const auto last_rows = [&](const Rows& rows) {
    const Tensor x = upload_rows(rows);
    const Tensor gated = output(x.rows, x.cols);
    const Tensor branch = output(x.rows, x.cols);
    backend->normalize(x, norm);
    backend->project_gated({x, norm}, *loaded[0], *loaded[1], gated);
    backend->project({gated}, *loaded[2], branch);
    backend->add_normed(x, branch, norm, 0.7F);
    backend->project({x, norm}, *loaded[2], branch);
    return download(branch.slice({x.rows - kMaxDecodeRows, kMaxDecodeRows}));
  };
  for (const int rows : {33, 100, 256, 700, 1300}) {
    const Rows x = random_rows(rows, 1088);
    EXPECT_LT(error_of(last_rows(x), last_rows({x.end() - kMaxDecodeRows, x.end()})), 3 * GetParam().product_error)
        << rows;
  }
}

// One row is staged in shared memory and a batch in L2, by different kernels.
TEST_P(Cuda, ARowHasTheSameBitsAloneAndInABatch) {
  for (const int width : {224, 1536, 3840}) {
    const std::array stored = {weights.make({Encoding::q4_0}, width, width),
                               weights.make({width == 224 ? Encoding::q5_0 : Encoding::q4_0}, width, width),
                               weights.make({Encoding::q8_0}, width, width)};
    const Values norm = random_rows(1, width)[0];
    const Rows x = random_rows(width < 3840 ? 29 : 16, width);  // More rows would make a large product a long one.
    const Rows together = run_steps(x, stored, norm, false);
    EXPECT_TRUE(run_steps({x.back()}, stored, norm, false)[0] == together.back()) << width;
    EXPECT_TRUE(run_steps({x.begin(), x.begin() + 5}, stored, norm, false) ==
                Rows(together.begin(), together.begin() + 5))
        << width;
  }
}

TEST_P(Cuda, UnpacksEveryFormatForLongProducts) {
  for (const WeightFormat& format : every_format()) {
    const StoredTensor stored = weights.make(format, 40, round_up(160, std::max(32, format.block_values())));
    for (const int rows : {40, 70, 300, 1030}) expect_product(stored, rows);
  }
}

TEST_P(Cuda, TakesMatricesOfExtremeShapes) {
  // On a small card even one such row is too wide for shared memory.
  for (const int rows : {1, 8, 64}) expect_product(weights.make({Encoding::q4_0}, 48, 21504), rows);

  // More than one piece to upload, and more than one wave of blocks or pass of a block.
  const StoredTensor tall = weights.make({Encoding::q6_k}, 100001, 256);
  for (const int rows : {1, 3, 20, 33}) expect_product(tall, rows);
}

// With few outputs the columns are cut into parts, and with many they are not.
TEST_P(Cuda, SharesOneLaunchAmongMatricesAndGates) {
  for (const auto& [outputs, cols] : {std::pair(300, 1088), std::pair(40, 96)}) {
    const std::array stored = {weights.make({Encoding::q4_0}, outputs, cols),
                               weights.make({Encoding::q4_0}, outputs, cols),
                               weights.make({Encoding::q8_0}, outputs, cols)};
    const std::array loaded = {backend->load_matrix(stored[0]), backend->load_matrix(stored[1]),
                               backend->load_matrix(stored[2])};
    const Rows x = random_rows(70, cols);
    const Input in{upload_rows(x)};
    const std::array outs = {output(70, outputs), output(70, outputs), output(70, outputs)};
    backend->project(in, std::array{Projection{loaded[0].get(), outs[0]}, Projection{loaded[1].get(), outs[1]},
                                    Projection{loaded[2].get(), outs[2]}});
    std::array<Rows, 3> expected;
    for (size_t i = 0; i < 3; ++i) {
      const Rows plain = decoded(stored[i]);
      expected[i] = map_rows(x, [&](const Values& row) { return times(plain, row); });
      EXPECT_LT(error_of(download(outs[i]), expected[i]), GetParam().product_error) << outputs << ", " << i;
    }
    for (const size_t up : {1, 2}) {
      Rows gated = expected[0];
      for (size_t row = 0; row < gated.size(); ++row) gated[row] = gelu_times(gated[row], expected[up][row]);
      backend->project_gated(in, *loaded[0], *loaded[up], outs[0]);
      EXPECT_LT(error_of(download(outs[0]), gated), 2 * GetParam().product_error) << outputs << ", " << up;
    }
  }
}

}  // namespace
}  // namespace gemlet
