#include <algorithm>
#include <complex>

#include "backend/op_test.h"

namespace gemlet {
namespace {

struct Shape {
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  Rope rope;
};

// The raw projections of one sequence, a row for each position.
struct Sequence {
  Rows queries;
  Rows keys;
  Rows values;
};

// How many rows each sequence gives to one step.
using StepRows = std::vector<int>;

class Attention : public OpTest {
 protected:
  void draw(const Shape& shape, const std::vector<int>& lengths) {
    shape_ = shape;
    query_norm_ = random_rows(1, shape.head_dim)[0];
    key_norm_ = random_rows(1, shape.head_dim, 2 / std::sqrt(static_cast<float>(shape.head_dim)))[0];
    sequences_.clear();
    for (const int length : lengths) {
      const int width = shape.kv_heads * shape.head_dim;
      sequences_.push_back({random_rows(length, shape.heads * shape.head_dim), random_rows(length, width),
                            random_rows(length, width, 3)});
    }
  }

  // Runs the steps, in tiles of `tile_rows`, and returns each sequence's results.
  std::vector<Rows> run(const std::vector<StepRows>& steps, int tile_rows = 256) {
    std::vector<KvRows> all_caches;
    for (const Sequence& sequence : sequences_) {
      all_caches.push_back(
          kv_rows(shape_.window > 0 ? shape_.window + kMaxDecodeRows : static_cast<int>(sequence.keys.size())));
    }
    std::vector<Rows> results(sequences_.size());
    for (const StepRows& step : steps) {
      std::vector<Span> spans;
      std::vector<KvRows> caches;
      Sequence batch;
      for (size_t i = 0; i < step.size(); ++i) {
        if (step[i] == 0) continue;
        spans.push_back({static_cast<int>(results[i].size()), step[i]});
        caches.push_back(all_caches[i]);
        for (const auto part : {&Sequence::queries, &Sequence::keys, &Sequence::values}) {
          std::copy_n((sequences_[i].*part).begin() + spans.back().first_position, step[i],
                      std::back_inserter(batch.*part));
        }
      }
      const Rows out = run_step(spans, caches, batch, tile_rows);
      for (size_t i = 0, row = 0; i < step.size(); row += step[i++])
        std::copy_n(&out[row % out.size()], step[i], std::back_inserter(results[i]));
    }
    return results;
  }

  Rows expected(int index) const {
    const Sequence& sequence = sequences_[index];
    Rows out(sequence.queries.size());
    for (int head = 0; head < shape_.heads; ++head) {
      const int kv_head = head / (shape_.heads / shape_.kv_heads);
      Rows keys;
      Rows values;
      for (int i = 0; i < std::ssize(out); ++i) {
        keys.push_back(turned(normed(head_of(sequence.keys[i], kv_head), key_norm_), i));
        values.push_back(norm_values ? normed(head_of(sequence.values[i], kv_head))
                                     : head_of(sequence.values[i], kv_head));
        const Values query = turned(normed(head_of(sequence.queries[i], head), query_norm_), i);
        Values sum;
        double total = 0;
        for (int j = shape_.window > 0 ? std::max(0, i - shape_.window + 1) : 0; j <= i; ++j) {
          const double weight = std::exp(dot(query, keys[j]));
          add_scaled(sum, values[j], weight);
          total += weight;
        }
        for (const double value : sum) out[i].push_back(value / total);
      }
    }
    return out;
  }

  bool norm_values = true;

 private:
  Rows run_step(std::span<const Span> spans, std::span<const KvRows> caches, const Sequence& batch, int tile_rows) {
    const Tensor queries = upload_rows(batch.queries);
    const Tensor keys = upload_rows(batch.keys);
    const Tensor values = upload_rows(batch.values);
    const Tensor out = output(queries.rows, queries.cols);
    const Norm query_norm = upload_norm(query_norm_);
    const Norm key_norm = upload_norm(key_norm_);
    const auto value_norm = norm_values ? std::optional(Norm{nullptr, kEpsilon}) : std::nullopt;
    const AttentionLayer layer{shape_.heads, shape_.kv_heads,   shape_.head_dim, shape_.window,
                               shape_.rope,  kv_rows(out.rows), caches};

    backend->begin_step(spans);
    for (int first = 0; first < out.rows; first += tile_rows) {
      const RowRange tile{first, std::min(tile_rows, out.rows - first)};
      backend->stage_keys(layer, first, keys.slice(tile), key_norm, values.slice(tile), value_norm);
      backend->attend(layer, first, queries.slice(tile), query_norm, out.slice(tile));
    }
    backend->commit_keys(layer);
    return download(out);
  }

  // Full of NaNs, so that reading a place that was never written shows.
  KvRows kv_rows(int capacity) {
    const std::vector<uint8_t> bytes(
        static_cast<size_t>(capacity) * shape_.kv_heads * shape_.head_dim * backend->traits().kv_value_bytes, 0xff);
    return {upload(bytes), upload(bytes), capacity};
  }

  Values head_of(const Values& row, ptrdiff_t head) const {
    return {row.begin() + head * shape_.head_dim, row.begin() + (head + 1) * shape_.head_dim};
  }

  Values turned(Values head, int position) const {
    for (int n = 0; n < shape_.rope.pairs; ++n) {
      const std::complex<double> pair(head[n], head[n + shape_.head_dim / 2]);
      const auto result = pair * std::polar(1.0, position * std::pow(shape_.rope.base, -2.0 * n / shape_.head_dim));
      head[n] = result.real();
      head[n + shape_.head_dim / 2] = result.imag();
    }
    return head;
  }

  Shape shape_{};
  Values query_norm_;
  Values key_norm_;
  std::vector<Sequence> sequences_;
};
GEMLET_ON_EVERY_BACKEND(Attention);

const Shape kSliding = {4, 2, 64, 16, {1e4F, 32}};
const Shape kFull = {8, 2, 128, 0, {1e6F, 16}};

TEST_P(Attention, MatchesTheDefinitionAtEveryHeadSizeAndGroup) {
  for (const Shape& shape : {kSliding, kFull, Shape{8, 1, 256, 70, {1e4F, 128}}, Shape{16, 1, 512, 0, {1e6F, 64}},
                             Shape{3, 3, 256, 40, {1e4F, 128}}}) {
    draw(shape, {100});
    const Rows out = run({{1}, {45}, {7}, {35}, {1}, {9}, {2}})[0];
    EXPECT_LT(error_of(out, expected(0)), GetParam().attention_error) << shape.heads << " heads of " << shape.head_dim;
  }
}

TEST_P(Attention, TakesAStepLongerThanItsRingInTiles) {
  norm_values = false;
  draw(kSliding, {160});
  EXPECT_LT(error_of(run({{90}, {69}, {1}}, 32)[0], expected(0)), GetParam().attention_error);
}

TEST_P(Attention, KeepsTheSequencesOfAStepApart) {
  for (const Shape& shape : {kSliding, kFull}) {
    draw(shape, {50, 31, 12});
    const std::vector<Rows> out = run({{30, 0, 1}, {1, 27, 9}, {1, 2, 1}, {18, 2, 1}});
    for (int i = 0; i < 3; ++i) EXPECT_LT(error_of(out[i], expected(i)), GetParam().attention_error) << i;
  }
}

TEST_P(Attention, DecodesFarIntoAFullLayer) {
  draw({2, 1, 64, 0, {1e6F, 8}}, {2102});
  const Rows out = run({{2100}, {1}, {1}})[0];
  const Rows reference = expected(0);
  EXPECT_LT(error_of({out.end() - 2, out.end()}, {reference.end() - 2, reference.end()}),
            2 * GetParam().attention_error);
}

TEST_P(Attention, GivesDecodeRowsTheSameBitsAtAnyWidthAndThreadCount) {
  for (const Shape& shape : {Shape{4, 2, 64, 100, {1e4F, 32}}, kFull}) {
    draw(shape, {136});
    std::vector<StepRows> singly(17, {1});
    singly[0] = {120};
    use_threads(1);
    const std::vector<Rows> reference = run(singly);
    use_threads(3);
    EXPECT_EQ(run({{120}, {3}, {8}, {5}}), reference);
  }
}

}  // namespace
}  // namespace gemlet
