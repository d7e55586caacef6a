#include <algorithm>

#include "backend/op_test.h"

namespace gemlet {
namespace {

constexpr int kExperts = 6;
constexpr int kPerRow = 3;
constexpr int kHidden = 256;
constexpr int kWidth = 192;

// Brings experts through two slots, in a given order.
class TwoSlotFeed : public ExpertFeed {
 public:
  TwoSlotFeed(ExpertSlots& slots, int layer, std::vector<int32_t> order)
      : slots_(slots), layer_(layer), order_(std::move(order)) {}

  std::span<const SlottedExpert> next() override {
    batch_.clear();
    for (int slot = 0; slot < 2 && done_ < order_.size(); ++slot) batch_.push_back({order_[done_++], slot});
    for (const auto& [expert, slot] : batch_) slots_.fill(slot, layer_, expert);
    for (const auto& [expert, slot] : batch_) slots_.wait(slot);
    return batch_;
  }

 private:
  ExpertSlots& slots_;
  int layer_;
  std::vector<int32_t> order_;
  size_t done_ = 0;
  std::vector<SlottedExpert> batch_;
};

class Experts : public OpTest {
 protected:
  // Gate and up share one tensor, as in most files.
  StoredExperts draw(WeightFormat first, WeightFormat second) {
    const StoredTensor fused = weights.make(first, 2 * kWidth, kHidden, kExperts);
    return {fused.slice_rows(0, kWidth), fused.slice_rows(kWidth, kWidth),
            weights.make(second, kHidden, kWidth, kExperts)};
  }

  Routing route(const Rows& scores, const Values& scales, int per_row) {
    const size_t count = scores.size() * per_row;
    const Routing routing{upload(std::vector<int32_t>(count, -1)), upload(std::vector<float>(count)),
                          static_cast<int>(scores.size()), per_row};
    backend->route(upload_rows(scores), upload_rows({scales}).data, routing);
    return routing;
  }

  // Every row takes expert 1 and none takes expert 4.
  Mixture mixture(const Rows& x, const Values& norm) {
    Rows scores = random_rows(static_cast<int>(x.size()), kExperts);
    for (Values& row : scores) {
      row[1] = std::ranges::max(row);
      row[4] = -100;
    }
    return {{upload_rows(x), upload_norm(norm)},
            route(scores, Values(kExperts, 1), kPerRow),
            output(static_cast<int>(x.size()), kHidden)};
  }
};
GEMLET_ON_EVERY_BACKEND(Experts);

TEST_P(Experts, RouteToTheBestWithSoftmaxWeights) {
  const Values scales = random_rows(1, 128)[0];
  for (const int rows : {1, 40}) {
    Rows scores = random_rows(rows, 128, 3);
    scores[0][90] = scores[0][20] = 50;
    const Routing routing = route(scores, scales, 8);
    const std::vector<int32_t> chosen = download(routing.experts, scores.size() * 8);
    const std::vector<float> shares = download(routing.weights, scores.size() * 8);
    for (int row = 0; row < rows; ++row) {
      std::vector<int32_t> order(128);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](int32_t expert) { return scores[row][expert]; });
      double total = 0;
      for (int rank = 0; rank < 8; ++rank) total += std::exp(scores[row][order[rank]]);
      for (int rank = 0; rank < 8; ++rank) {
        ASSERT_EQ(chosen[row * 8 + rank], order[rank]);
        EXPECT_NEAR(shares[row * 8 + rank], std::exp(scores[row][order[rank]]) / total * scales[order[rank]], 1e-5);
      }
    }
  }
}

TEST_P(Experts, RouteToDistinctExpertsAmongNaNs) {
  std::vector<int32_t> chosen = download(route({Values(32, NAN)}, Values(32, 1), 8).experts, 8);
  std::ranges::sort(chosen);
  EXPECT_EQ(std::ranges::adjacent_find(chosen), chosen.end());
  EXPECT_GE(chosen.front(), 0);
  EXPECT_LT(chosen.back(), 32);
}

TEST_P(Experts, MixAsDefined) {
  const StoredExperts stored = draw({Encoding::q4_k}, {Encoding::q5_0});
  const std::unique_ptr<Weight> loaded = backend->load_experts(stored);
  std::vector<std::array<Rows, 3>> plain;
  for (int e = 0; e < kExperts; ++e) {
    plain.push_back({decoded(stored.gate.expert(e)), decoded(stored.up.expert(e)), decoded(stored.down.expert(e))});
  }
  const Values norm = random_rows(1, kHidden)[0];
  for (const int rows : {1, 8, 20, 40, 70, 261}) {
    const Rows x = random_rows(rows, kHidden);
    const Mixture work = mixture(x, norm);
    backend->mix_experts(work, *loaded);

    const std::vector<int32_t> chosen = download(work.routing.experts, x.size() * kPerRow);
    const std::vector<float> shares = download(work.routing.weights, x.size() * kPerRow);
    Rows expected(rows);
    for (size_t i = 0; i < chosen.size(); ++i) {
      const auto& [gate, up, down] = plain[chosen[i]];
      const Values in = normed(x[i / kPerRow], norm);
      add_scaled(expected[i / kPerRow], times(down, gelu_times(times(gate, in), times(up, in))), shares[i]);
    }
    EXPECT_LT(error_of(download(work.out), expected), 3 * GetParam().product_error) << rows;
  }
}

TEST_P(Experts, GiveTheSameBitsStreamedAsResident) {
  const std::vector<StoredExperts> layers = {draw({Encoding::q4_0}, {Encoding::q8_0}),
                                             draw({Encoding::bf16}, {Encoding::bf16}),
                                             draw({Encoding::affine, 4, 64}, {Encoding::affine, 3, 32})};
  const std::unique_ptr<ExpertSlots> slots = backend->make_slots(layers, 2);
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    const std::unique_ptr<Weight> loaded = backend->load_experts(layers[layer]);
    for (const int rows : {1, 5, 24, 30}) {
      Mixture work = mixture(random_rows(rows, kHidden), Values(kHidden, 1));
      backend->mix_experts(work, *loaded);
      const Rows resident = download(work.out);

      std::vector<int32_t> order = download(work.routing.experts, static_cast<size_t>(rows) * kPerRow);
      std::ranges::sort(order);
      order.erase(std::unique(order.begin(), order.end()), order.end());
      if (rows <= kMaxDecodeRows) std::ranges::shuffle(order, random);
      TwoSlotFeed feed(*slots, layer, order);
      work.out = output(rows, kHidden);
      backend->mix_experts(work, *slots, feed);
      EXPECT_EQ(download(work.out), resident) << layer << ", " << rows;
    }
  }
}

}  // namespace
}  // namespace gemlet
