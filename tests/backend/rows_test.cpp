// The ops that work row by row: lookups, norms and rankings.
#include <algorithm>

#include "backend/op_test.h"

namespace gemlet {
namespace {

class RowOps : public OpTest {
 protected:
  std::vector<int32_t> top_ids(const Values& logits, int count) {
    std::vector<Candidate> best(count);
    Ranking ranking{.best = best};
    backend->rank(upload_rows({logits}), {&ranking, 1});
    std::vector<int32_t> ids;
    for (const auto& [id, logit] : best) {
      EXPECT_TRUE(logit == logits.at(id) || std::isnan(logits[id]));
      ids.push_back(id);
    }
    std::ranges::sort(ids);
    return ids;
  }
};
GEMLET_ON_EVERY_BACKEND(RowOps);

TEST_P(RowOps, CopyBytesInTheOrderOfOps) {
  std::vector<uint8_t> bytes(3000);
  std::ranges::generate(bytes, random);
  uint8_t* data = upload(bytes);
  for (const auto& [from, to, count] : {std::tuple(0, 1024, 1024), {1030, 2101, 777}, {2200, 0, 5}, {9, 90, 0}}) {
    backend->copy(data + to, data + from, count);
    std::copy_n(&bytes[from], count, &bytes[to]);
  }
  EXPECT_EQ(download(data, bytes.size()), bytes);
}

TEST_P(RowOps, LookUpRowsOfEveryFormat) {
  const std::vector<int32_t> ids = {9, 0, 4, 9};
  for (const WeightFormat& format : every_format()) {
    const StoredTensor stored = weights.make(format, 10, 512);
    const Rows table = decoded(stored);
    for (const auto& loaded : {backend->load_table(stored), backend->load_matrix(stored)}) {
      for (const int cols : {512, 320}) {
        Rows expected(ids.size());
        for (size_t i = 0; i < ids.size(); ++i)
          add_scaled(expected[i], {table[ids[i]].begin(), table[ids[i]].begin() + cols}, 16);
        const Tensor out = output(4, cols);
        backend->lookup(*loaded, ids, 16, out);
        EXPECT_LT(error_of(download(out), expected), 1e-6) << format.name();
        const Tensor chosen = output(4, cols);
        backend->lookup_chosen(*loaded, upload(ids), 16, chosen);
        EXPECT_EQ(download(chosen), download(out)) << format.name();
      }
    }
  }
}

TEST_P(RowOps, RankSeveralRowsAtOnce) {
  for (const auto& [cols, count] : {std::pair(300, 9), std::pair(40000, 70), std::pair(40000, 200)}) {
    Rows logits = random_rows(backend->traits().logit_rows, cols);
    std::iota(logits[1].begin(), logits[1].end(), 0);  // The best all lie together.
    std::vector<Candidate> best(logits.size() * count);
    std::vector<Ranking> rankings(logits.size());
    for (size_t row = 0; row < logits.size(); ++row) {
      rankings[row] = {static_cast<int>(row), std::span(best).subspan(row * count, count)};
    }
    const Tensor all = upload_rows(logits);
    backend->rank(all, rankings);
    int32_t* ids = upload(std::vector<int32_t>(logits.size()));
    backend->choose_tokens(all, ids);
    const std::vector<int32_t> chosen = download(ids, logits.size());
    for (size_t row = 0; row < logits.size(); ++row) {
      EXPECT_EQ(chosen[row], std::ranges::max_element(logits[row]) - logits[row].begin());
      Values found;
      for (const Candidate& one : std::span(best).subspan(row * count, count)) {
        EXPECT_EQ(one.logit, logits[row].at(one.id));
        found.push_back(one.logit);
      }
      std::ranges::sort(found, std::greater());
      std::ranges::partial_sort(logits[row], logits[row].begin() + count, std::greater());
      EXPECT_EQ(found, Values(logits[row].begin(), logits[row].begin() + count)) << row << " of " << cols;
    }
  }
}

// The masks allow most, a few, and fewer than are wanted, and end before the row does.
TEST_P(RowOps, RankWithinAMaskAndScoreTheWholeRow) {
  constexpr int kCols = 20011;
  const Rows logits = random_rows(2, kCols, 12);
  const Tensor all = upload_rows(logits);
  for (const auto& [one_in, cap] : {std::pair(2, 30.0F), std::pair(90, 0.0F), std::pair(2000, 30.0F)}) {
    std::vector<uint64_t> bits(300);
    std::vector<int32_t> expected;
    for (int id = 0; id < 64 * 300; ++id) {
      if (random() % one_in != 0) continue;
      bits[id / 64] |= uint64_t{1} << id % 64;
      expected.push_back(id);
    }
    std::ranges::stable_sort(expected, std::greater(), [&](int32_t id) { return logits[1][id]; });
    expected.resize(std::min<size_t>(expected.size(), 70));

    std::vector<Candidate> best(70);
    std::vector<Candidate> named = {{kCols - 1}, {7}};
    std::array rankings = {Ranking{.row = 1, .best = best, .allowed = bits, .named = named}, Ranking{.cap = cap}};
    backend->rank(all, rankings);
    std::ranges::sort(rankings[0].best, std::greater(), &Candidate::logit);
    std::vector<int32_t> found;
    for (const Candidate& candidate : rankings[0].best) found.push_back(candidate.id);
    EXPECT_EQ(found, expected) << one_in;
    for (const auto& [id, logit] : named) EXPECT_EQ(logit, logits[1][id]);
    double total = 0;
    for (const double logit : logits[0]) total += std::exp(cap > 0 ? cap * std::tanh(logit / cap) : logit);
    EXPECT_NEAR(rankings[1].log_total, std::log(total), 2e-5) << cap;
  }
}

TEST_P(RowOps, GiveNoTotalOfLogitsThatAreNotFinite) {
  for (const double bad : {NAN, INFINITY, -INFINITY}) {
    Rows logits = random_rows(1, 1000);
    logits[0][900] = bad;
    Ranking ranking{.cap = 30};
    backend->rank(upload_rows(logits), {&ranking, 1});
    EXPECT_TRUE(std::isnan(ranking.log_total)) << bad;
  }
}

TEST_P(RowOps, ScoreOnlyTheTokensOfEachRowsBestClusters) {
  const StoredTensor stored = weights.make({Encoding::bf16}, 40 * 5, 64);
  const std::unique_ptr<Weight> head = backend->load_matrix(stored);
  std::vector<int32_t> tokens(stored.rows);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::shuffle(tokens, random);
  const Rows x = random_rows(3, stored.cols);
  const Rows scores = random_rows(3, 40);
  const Tensor out = output(3, stored.rows);
  backend->project_clusters(upload_rows(x), *head, {upload_rows(scores), 4, upload(tokens)}, out);
  const Rows logits = download(out);
  for (int row = 0; row < 3; ++row) {
    const Values all = times(decoded(stored), x[row]);
    for (int i = 0; i < stored.rows; ++i) {
      if (std::ranges::count_if(scores[row], [&](double other) { return other > scores[row][i / 5]; }) < 4) {
        EXPECT_NEAR(logits[row][tokens[i]], all[tokens[i]], 0.005);
      } else {
        EXPECT_EQ(logits[row][tokens[i]], -INFINITY);
      }
    }
  }
}

TEST_P(RowOps, NormAndAdd) {
  for (const auto& [rows, cols] : {std::pair(1, 64), std::pair(3, 1536), std::pair(70, 672)}) {
    const Values weight = random_rows(1, cols, 100)[0];
    Rows x = random_rows(rows, cols);
    Rows branch = random_rows(rows, cols, 5000);
    branch[0] = random_rows(1, cols, 1e-3F)[0];  // Here epsilon counts.
    const Tensor stream = upload_rows(x);
    backend->normalize(stream, {nullptr, kEpsilon});
    backend->add_normed(stream, upload_rows(branch), upload_norm(weight), 0.005F);

    Rows expected(rows);
    for (int row = 0; row < rows; ++row) {
      add_scaled(expected[row], normed(x[row]), 0.005F);
      add_scaled(expected[row], normed(branch[row], weight), 0.005F);
    }
    EXPECT_LT(error_of(download(stream), expected), 2e-6);
  }
}

// A back end may run norms together. Here each row of the second reads what another row of the first wrote.
TEST_P(RowOps, NormInARunWhoseTensorsOverlap) {
  Rows expected = random_rows(4, 700);
  const Tensor all = upload_rows(expected);
  const Tensor out = upload_rows(Rows(3, Values(700, 0)));
  backend->normalize(all.slice({0, 3}), {nullptr, 1});
  backend->add_normed(out, all.slice({1, 3}), {nullptr, 1}, 1);

  const auto damped = [](Values row) {
    const double factor = 1 / std::sqrt(dot(row, row) / 700 + 1);
    for (double& value : row) value *= factor;
    return row;
  };
  for (int row = 0; row < 3; ++row) expected[row] = damped(expected[row]);
  EXPECT_LT(error_of(download(out), map_rows(Rows(expected.begin() + 1, expected.end()), damped)), 2e-6);
}

TEST_P(RowOps, TopKMatchesAStableSort) {
  for (const int size : {1024, 5003, 262144}) {
    Values logits = random_rows(1, size)[0];
    for (double& logit : logits) logit = std::round(logit * 8) / 8;  // Many ties.
    std::vector<int32_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int32_t id) { return logits[id]; });
    for (const int count : {1, 71, 1000, size}) {
      std::vector<int32_t> expected(order.begin(), order.begin() + count);
      std::ranges::sort(expected);
      EXPECT_EQ(top_ids(logits, count), expected) << size << ", " << count;
    }
  }
}

TEST_P(RowOps, TopKNeverHidesANaN) {
  for (const int place : {0, 700, 1023}) {
    Values logits = random_rows(1, 1024)[0];
    logits[5] = INFINITY;
    logits[place] = place == 700 ? -NAN : NAN;
    EXPECT_EQ(top_ids(logits, 1), std::vector{place});
  }
}

}  // namespace
}  // namespace gemlet
