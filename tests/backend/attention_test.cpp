#include <algorithm>
#include <complex>
#include <functional>
#include <map>

#include "backend/kv_layout.h"
#include "backend/op_test.h"

namespace gemlet {
namespace {

struct Shape {
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  Rope rope;
  int bits = 16;
  bool joined = false;  // One projection makes both keys and values, and the cache knows.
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
    drawn.clear();
    for (const int length : lengths) {
      const int width = shape.kv_heads * shape.head_dim;
      drawn.push_back({random_rows(length, shape.heads * shape.head_dim), random_rows(length, width),
                       random_rows(length, width, 3)});
      if (shape.joined) drawn.back().values = drawn.back().keys;
    }
  }

  // Runs the steps, in tiles of `tile_rows`, and returns each sequence's results.
  std::vector<Rows> run(const std::vector<StepRows>& steps, int tile_rows = 256) {
    blocks_.clear();
    for (const Sequence& sequence : drawn) {
      blocks_.emplace_back(divide_up(static_cast<int>(sequence.keys.size()), kKvBlockTokens));
    }
    std::vector<Rows> results(drawn.size());
    for (const StepRows& step : steps) {
      std::vector<Span> spans;
      std::vector<RowRange> blocks;
      Sequence batch;
      for (size_t i = 0; i < step.size(); ++i) {
        if (step[i] == 0) continue;
        if (results[i].empty() && sources.contains(i)) {
          const auto [source, length] = sources[i];
          std::copy_n(blocks_[source].begin(), length / kKvBlockTokens, blocks_[i].begin());
          results[i].resize(length);
        }
        spans.push_back(span_of(i, static_cast<int>(results[i].size()), step[i]));
        for (const RowRange& picture : pictures) {
          const int row = picture.first - spans.back().first_position;
          if (row >= 0 && row < step[i]) blocks.push_back({static_cast<int>(batch.keys.size()) + row, picture.count});
        }
        for (const auto part : {&Sequence::queries, &Sequence::keys, &Sequence::values}) {
          std::copy_n((drawn[i].*part).begin() + spans.back().first_position, step[i], std::back_inserter(batch.*part));
        }
      }
      const Rows out = run_step(spans, blocks, batch, tile_rows);
      for (size_t i = 0, row = 0; i < step.size(); row += step[i++])
        std::copy_n(&out[row % out.size()], step[i], std::back_inserter(results[i]));
    }
    return results;
  }

  // After `run`: each sequence's row at one position, as a drafter's.
  Rows draft(const std::vector<int>& positions) {
    std::vector<Span> spans;
    Rows rows;
    for (size_t i = 0; i < positions.size(); ++i) {
      spans.push_back({positions[i], 1, false});
      spans.back().tables[kv_kind(shape_.window)] = {blocks_[i]};
      rows.push_back(drawn[i].queries[positions[i]]);
    }
    const Tensor queries = upload_rows(rows);
    const Tensor out = output(queries.rows, queries.cols);
    const Norm query_norm = upload_norm(query_norm_);
    const AttentionLayer layer = describe({}, {});
    backend->begin_step(spans);
    backend->attend(layer, 0, queries, query_norm, out);
    return download(out);
  }

  Rows expected(int index, bool as_drafts = false) const {
    const Sequence& sequence = drawn[index];
    Rows out(sequence.queries.size());
    for (int head = 0; head < shape_.heads; ++head) {
      const int kv_head = head / (shape_.heads / shape_.kv_heads);
      Rows keys;
      Rows values;
      for (int j = 0; j < std::ssize(out); ++j) {
        keys.push_back(turned(normed(head_of(sequence.keys[j], kv_head), key_norm_), j));
        const Values value = head_of(sequence.values[j], kv_head);
        values.push_back(norm_values ? normed(value) : value);
      }
      for (int i = 0; i < std::ssize(out); ++i) {
        const Values query = turned(normed(head_of(sequence.queries[i], head), query_norm_), i);
        Values sum;
        double total = 0;
        for (int j = 0; j < std::ssize(out); ++j) {
          if (!(as_drafts ? draft_sees(i, j) : sees(i, j))) continue;
          const double weight = std::exp(dot(query, keys[j]));
          add_scaled(sum, values[j], weight);
          total += weight;
        }
        for (const double value : sum) out[i].push_back(value / total);
      }
    }
    return out;
  }

  void use_bits(int bits) { shape_.bits = bits; }

  // A group of 64 normal values spans about 4.7 deviations, and rounding to steps of s errs by s / sqrt(12). Values err
  // by that, and weights by twice as much, as scores have a deviation of 2. The limit is 1.25 times the two together.
  double limit() const {
    const double rounding = shape_.bits == 16 ? 0 : 4.7 / ((1 << shape_.bits) - 1) / std::sqrt(12);
    return GetParam().attention_error + 1.25 * std::sqrt(5) * rounding;
  }

  std::vector<Sequence> drawn;
  bool norm_values = true;
  bool two_way = false;
  std::function<void(Tensor out)> after_attending;
  std::map<size_t, std::pair<int, int>> sources;  // Sequences that begin with so many keys in the blocks of another.
  std::vector<RowRange> pictures;                 // By position, in every sequence.

 private:
  bool sees(int query, int key) const {
    if (two_way) return shape_.window == 0 || std::abs(query - key) < shape_.window;
    const bool in_one_picture = std::ranges::any_of(pictures, [&](RowRange picture) {
      return picture.first <= std::min(query, key) && std::max(query, key) < picture.end();
    });
    return (shape_.window == 0 || key > query - shape_.window) && (key <= query || in_one_picture);
  }

  bool draft_sees(int query, int key) const {
    return key < query && (shape_.window == 0 || key >= query - shape_.window - 1);
  }

  // The table has only the blocks that the step needs, and a long step takes over those that it leaves behind.
  Span span_of(size_t sequence, int position, int rows) {
    Span span{position, rows};
    if (two_way) return span;
    const auto first_kept = [&](int length) {
      return shape_.window > 0 ? std::max(0, length - shape_.window - kMaxDecodeRows) / kKvBlockTokens : 0;
    };
    const int first = first_kept(position);
    const int first_stored = rows > kMaxDecodeRows ? first_kept(position + rows) : first;
    const int end = divide_up(position + rows, kKvBlockTokens);
    std::vector<uint8_t*>& blocks = blocks_[sequence];
    for (int block = first_stored, spare = first; block < end; ++block) {
      if (blocks[block]) continue;
      const bool has_spare = spare < first_stored && spare * kKvBlockTokens < position;
      blocks[block] = has_spare ? blocks[spare++]
                                : upload(std::vector<uint8_t>(place().values + plane_bytes(kKvBlockTokens), 0xff));
    }
    span.tables[kv_kind(shape_.window)] = {std::span(blocks).subspan(first, end - first), first,
                                           first_stored * kKvBlockTokens};
    return span;
  }

  size_t plane_bytes(int tokens) const {
    const int count = shape_.head_dim + (shape_.joined ? joined_key_values(shape_.rope.pairs) : 0);
    return static_cast<size_t>(kv_bytes(count, shape_.bits, backend->traits().kv_value_bytes)) * tokens *
           shape_.kv_heads;
  }

  // As if another layer came first.
  KvPlace place() const { return {512, 512 + plane_bytes(kKvBlockTokens)}; }

  AttentionLayer describe(KvRows in_flight, std::span<const RowRange> blocks) {
    const KvFormat format{shape_.bits, shape_.joined ? upload_norm(key_norm_).weight : nullptr};
    return {shape_.heads, shape_.kv_heads, shape_.head_dim, shape_.window, shape_.rope,
            in_flight,    place(),         format,          blocks,        two_way};
  }

  Rows run_step(std::span<const Span> spans, std::span<const RowRange> blocks, const Sequence& batch, int tile_rows) {
    const Tensor queries = upload_rows(batch.queries);
    const Tensor keys = upload_rows(batch.keys);
    const Tensor values = upload_rows(batch.values);
    const Tensor out = output(queries.rows, queries.cols);
    const Norm query_norm = upload_norm(query_norm_);
    const Norm key_norm = upload_norm(key_norm_);
    const auto value_norm = norm_values ? std::optional(Norm{nullptr, kEpsilon}) : std::nullopt;
    const AttentionLayer layer = describe(kv_rows(out.rows), blocks);

    backend->begin_step(spans);
    const bool looks_ahead = two_way || !blocks.empty();
    if (looks_ahead) backend->stage_keys(layer, 0, keys, key_norm, values, value_norm);
    for (int first = 0; first < out.rows; first += tile_rows) {
      const RowRange tile{first, std::min(tile_rows, out.rows - first)};
      if (!looks_ahead) backend->stage_keys(layer, first, keys.slice(tile), key_norm, values.slice(tile), value_norm);
      backend->attend(layer, first, queries.slice(tile), query_norm, out.slice(tile));
    }
    if (!two_way) backend->commit_keys(layer);
    if (after_attending) after_attending(out);
    return download(out);
  }

  // Full of NaNs, so that reading a place that was never written shows.
  KvRows kv_rows(int capacity) {
    const std::vector<uint8_t> bytes(plane_bytes(capacity), 0xff);
    return {upload(bytes), shape_.joined ? nullptr : upload(bytes), capacity};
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
  std::vector<std::vector<uint8_t*>> blocks_;  // By sequence. They too start full of NaNs.
};
GEMLET_ON_EVERY_BACKEND(Attention);

const Shape kSliding = {4, 2, 64, 16, {1e4F, 32}};
const Shape kFull = {8, 2, 128, 0, {1e6F, 16}};

TEST_P(Attention, MatchesTheDefinitionAtEveryHeadSizeAndGroup) {
  for (const Shape& shape : {kSliding, kFull, Shape{8, 1, 256, 70, {1e4F, 128}}, Shape{16, 1, 512, 0, {1e6F, 64}},
                             Shape{3, 3, 256, 40, {1e4F, 128}}, Shape{5, 1, 96, 0, {1e4F, 48}}}) {
    draw(shape, {100});
    const Rows out = run({{1}, {45}, {7}, {35}, {1}, {9}, {2}})[0];
    EXPECT_LT(error_of(out, expected(0)), GetParam().attention_error) << shape.heads << " heads of " << shape.head_dim;
  }
}

TEST_P(Attention, TakesAStepLongerThanItsWindowInTiles) {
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

TEST_P(Attention, DecodesForManySequencesAtOnce) {
  for (const Shape& shape : {kSliding, Shape{2, 1, 64, 0, {1e6F, 16}}}) {
    StepRows prompts(20);
    for (int i = 0; i < 20; ++i) prompts[i] = 1 + i * i / 2;
    std::vector<int> lengths = prompts;
    for (int& length : lengths) length += 4;
    draw(shape, lengths);
    const std::vector<Rows> out = run({prompts, StepRows(20, 1), StepRows(20, 3)});
    for (int i = 0; i < 20; ++i) EXPECT_LT(error_of(out[i], expected(i)), GetParam().attention_error) << i;
  }
}

// More prompts than one launch takes, and a tile that ends among the rows that decode.
TEST_P(Attention, MixesManyPromptsWithManyRowsThatDecode) {
  for (const Shape& shape : {Shape{2, 1, 32, 16, {1e4F, 16}}, Shape{2, 1, 128, 0, {1e6F, 16}, 8, true}}) {
    StepRows earlier(106);
    StepRows mixed(106);
    std::vector<int> lengths(106);
    for (int i = 0; i < 106; ++i) {
      earlier[i] = i % 20 == 19 ? 63 + i / 20 % 2 : i % 3;
      mixed[i] = i < 36 ? 9 + i % 2 : i == 105 ? 3 : 1;
      lengths[i] = earlier[i] + mixed[i] + 1;
    }
    draw(shape, lengths);
    for (const int tile_rows : {512, 380}) {
      const std::vector<Rows> out = run({earlier, mixed, StepRows(106, 1)}, tile_rows);
      for (const int i : {0, 19, 31, 32, 35, 36, 39, 59, 73, 74, 99, 105})
        EXPECT_LT(error_of(out[i], expected(i)), limit()) << i;
    }
  }
}

TEST_P(Attention, DecodesFarIntoAFullLayer) {
  draw({2, 1, 64, 0, {1e6F, 8}}, {2102});
  const Rows out = run({{2100}, {1}, {1}})[0];
  const Rows reference = expected(0);
  EXPECT_LT(error_of({out.end() - 2, out.end()}, {reference.end() - 2, reference.end()}),
            2 * GetParam().attention_error);
}

TEST_P(Attention, SeesAPictureBothWaysAndLooksBackOnlyAWindow) {
  // Longer than the window and a tile, back to back, at the start and the end of a step, and in a step of few rows.
  pictures = {{3, 150}, {153, 9}, {170, 40}, {211, 4}};
  for (const Shape& shape : {kSliding, Shape{4, 2, 256, 70, {1e4F, 128}}}) {
    draw(shape, {220, 220});
    const std::vector<Rows> out = run({{170, 2}, {40, 208}, {6, 0}, {1, 5}, {3, 5}}, 68);
    for (int i = 0; i < 2; ++i) EXPECT_LT(error_of(out[i], expected(i)), limit()) << i;
  }
}

// Long spans and short ones take different kernels. Windows end inside, at and past a run of 256 keys.
// A GPU may have other kernels for these sizes. The second step has more keys than such a kernel takes in a round.
TEST_P(Attention, SeesPicturesAndManyKeysAtTheRealHeadSizes) {
  pictures = {{20, 30}, {140, 25}};
  for (const Shape& shape : {Shape{2, 1, 256, 150, {1e4F, 128}}, Shape{2, 1, 512, 0, {1e6F, 64}}}) {
    draw(shape, {180});
    EXPECT_LT(error_of(run({{70}, {108}, {2}}, 64)[0], expected(0)), GetParam().attention_error) << shape.head_dim;
  }
}

TEST_P(Attention, SeesBothWaysWithinEachSequenceAndWindow) {
  two_way = true;
  const std::vector<std::pair<Shape, StepRows>> cases = {{{2, 1, 32, 17, {1e4F, 16}}, {531, 2, 40}},
                                                         {{1, 1, 32, 258, {1e4F, 16}}, {7, 600}},
                                                         {{2, 2, 96, 1, {1e4F, 48}}, {70}},
                                                         {{4, 2, 256, 30, {1e4F, 128}}, {1, 75, 33}},
                                                         {{2, 1, 512, 0, {1e6F, 256}}, {67, 3}},
                                                         {{1, 1, 320, 0, {1e6F, 160}}, {259}},
                                                         {kSliding, {1, 50, 2, 19, 3}},
                                                         {kFull, {3, 1, 4}},
                                                         {kFull, {2}}};
  for (const auto& [shape, lengths] : cases) {
    draw(shape, lengths);
    const std::vector<Rows> out = run({lengths}, 68);
    for (int i = 0; i < std::ssize(lengths); ++i) {
      EXPECT_LT(error_of(out[i], expected(i)), limit()) << shape.head_dim << ", " << shape.window << ", " << i;
    }
  }
}

TEST_P(Attention, AnswersADrafterFromTheCacheAlone) {
  for (const Shape& shape :
       {kSliding, kFull, Shape{4, 1, 256, 64, {1e4F, 128}}, Shape{4, 1, 256, 0, {1e6F, 32}, 8, true}}) {
    for (const int sequences : {1, 3, kMaxDecodeRows + 1}) {
      // The last seven rows of each were drafts that the target turned down.
      std::vector<int> lengths = {90, 8, 72, 71, 73, 24, 25, 40, 10};
      lengths.resize(sequences);
      draw(shape, lengths);
      run({lengths});
      std::vector<int> positions;
      Rows reference;
      for (int i = 0; i < sequences; ++i) {
        positions.push_back(lengths[i] - 7);
        reference.push_back(expected(i, /*as_drafts=*/true)[positions.back()]);
      }
      EXPECT_LT(error_of(draft(positions), reference), limit()) << shape.head_dim << ", " << sequences;
    }
  }
}

TEST_P(Attention, ReadsQuantisedAndJoinedRows) {
  for (const Shape& shape : {kSliding, Shape{4, 2, 256, 0, {1e4F, 128}}, Shape{8, 2, 128, 0, {1e6F, 16}, 16, true},
                             Shape{4, 1, 512, 0, {1e6F, 64}, 16, true}}) {
    draw(shape, {80});
    const Rows reference = expected(0);
    for (const int bits : {16, 8, 4}) {
      use_bits(bits);
      EXPECT_LT(error_of(run({{1}, {45}, {7}, {25}, {2}})[0], reference), limit()) << shape.head_dim << ", " << bits;
    }
  }
}

TEST_P(Attention, KeepsZerosAndNaNsThroughQuantisation) {
  norm_values = false;
  for (const int bits : {8, 4}) {
    draw({1, 1, 64, 0, {1e4F, 32}, bits}, {2});
    drawn[0].values = {Values(64, 0), Values(64, 1)};
    drawn[0].values[1][5] = NAN;
    const Rows out = run({{1}, {1}})[0];
    EXPECT_EQ(out[0], Values(64, 0));
    EXPECT_TRUE(std::isnan(out[1][5]));
  }
}

// A step sees its own keys as they will be cached, so that cutting it differently changes only the order of sums.
TEST_P(Attention, RoundsKeysInFlightAsInTheCache) {
  draw({4, 2, 64, 16, {1e4F, 32}, 4}, {40});
  EXPECT_LT(error_of(run({{40}})[0], run(std::vector<StepRows>(40, {1}))[0]), 1e-5);
}

TEST_P(Attention, GivesDecodeRowsTheSameBitsAtAnyWidthAndThreadCount) {
  // The rows cross a multiple of 64 with their own keys and with their windows, and at 1976 the splits grow longer.
  for (const auto& [shape, prompt] : {std::pair(Shape{4, 2, 64, 100, {1e4F, 32}}, 120),
                                      {kFull, 120},
                                      {Shape{2, 1, 64, 60, {1e4F, 32}, 4}, 120},
                                      {Shape{16, 1, 128, 0, {1e6F, 16}, 8, true}, 120},
                                      {Shape{1, 1, 32, 0, {1e6F, 4}}, 1970}}) {
    draw(shape, {prompt + 16});
    std::vector<StepRows> singly(17, {1});
    singly[0] = {prompt};
    use_threads(1);
    const std::vector<Rows> reference = run(singly);
    use_threads(3);
    EXPECT_TRUE(run({{prompt}, {3}, {8}, {5}}) == reference) << shape.heads << " heads of " << shape.head_dim;
  }
}

// The steps begin and end inside blocks, at odd positions too.
TEST_P(Attention, ReadsLongStepsWithTheSameBitsOnAnyThreadCount) {
  for (const Shape& shape :
       {Shape{4, 2, 256, 70, {1e4F, 128}}, Shape{8, 1, 512, 0, {1e6F, 64}, 16, true}, Shape{5, 1, 96, 0, {1e4F, 48}},
        Shape{16, 1, 64, 90, {1e4F, 32}, 8}, Shape{8, 2, 128, 0, {1e6F, 16}, 4, true}}) {
    draw(shape, {146});
    use_threads(1);
    const Rows out = run({{3}, {78}, {65}})[0];
    EXPECT_LT(error_of(out, expected(0)), limit()) << shape.heads << " heads of " << shape.head_dim;
    use_threads(3);
    EXPECT_TRUE(run({{3}, {78}, {65}})[0] == out) << shape.heads << " heads of " << shape.head_dim;
  }
}

TEST_P(Attention, RoundsASmallValueFinelyBeforeALargeOne) {
  norm_values = false;
  draw({8, 1, 64, 0, {1e4F, 32}}, {50});
  drawn[0].values[0] = Values(64, 0);
  drawn[0].values[41] = random_rows(1, 64, 10000)[0];
  const Rows out = run({{50}})[0];
  const Rows reference = expected(0);
  EXPECT_EQ(out[0], Values(512, 0));
  EXPECT_LT(error_of(Rows(&out[1], &out[41]), Rows(&reference[1], &reference[41])), GetParam().attention_error);
  EXPECT_LT(error_of(out, reference), GetParam().attention_error);
}

TEST_P(Attention, PassesNaNOnInALongStep) {
  norm_values = false;
  for (const auto part : {&Sequence::queries, &Sequence::keys, &Sequence::values}) {
    draw({8, 1, 64, 0, {1e4F, 32}}, {50});
    (drawn[0].*part)[20][5] = NAN;
    EXPECT_TRUE(std::isnan(run({{50}})[0][20][5]));
  }
}

class CudaAttention : public Attention {};
INSTANTIATE_TEST_SUITE_P(On, CudaAttention, ::testing::Values(backend_cases().back()),
                         ::testing::PrintToStringParamName());

// With this many heads a block of a short step takes several runs of keys, and its own keys fall in the last.
TEST_P(CudaAttention, ReadsEveryFormatAlikeInShortAndLongSteps) {
  for (const Shape& shape : {Shape{66, 66, 64, 0, {1e4F, 32}}, Shape{66, 66, 256, 270, {1e4F, 128}},
                             Shape{33, 33, 512, 0, {1e6F, 64}, 16, true}}) {
    draw(shape, {300});
    for (const int bits : {16, 8, 4}) {
      use_bits(bits);
      const Rows whole = run({{300}})[0];
      const Rows stepped = run({{282}, {8}, {1}, {8}, {1}})[0];
      EXPECT_LT(error_of({stepped.end() - 18, stepped.end()}, {whole.end() - 18, whole.end()}),
                GetParam().attention_error)
          << shape.head_dim << ", " << bits;
    }
  }
}

// The steps cross the end of the window, the ends of runs, and the point where a split takes its second run.
// With many heads, a block takes two or four sets of queries.
TEST_P(CudaAttention, RowsThatShareTheirReadsKeepTheirBits) {
  for (const Shape& shape : {Shape{4, 2, 256, 128, {1e4F, 128}}, Shape{2, 2, 64, 64, {1e4F, 32}, 4},
                             Shape{6, 2, 64, 192, {1e4F, 32}, 8}, Shape{4, 1, 512, 0, {1e6F, 64}, 16, true},
                             Shape{132, 66, 64, 320, {1e4F, 32}}, Shape{66, 66, 64, 0, {1e4F, 32}, 8},
                             Shape{48, 16, 256, 128, {1e4F, 128}, 4}, Shape{64, 4, 512, 0, {1e6F, 64}, 16, true},
                             Shape{40, 8, 512, 0, {1e6F, 64}, 8, true}, Shape{1064, 133, 32, 0, {1e6F, 16}}}) {
    draw(shape, {400});
    std::vector<StepRows> widening;
    for (int round = 0; round < 10; ++round) widening.insert(widening.end(), {{8}, {3}, {7}, {2}, {5}, {6}, {8}, {1}});
    const std::vector<Rows> out = run(widening);
    EXPECT_TRUE(out == run(std::vector<StepRows>(400, {1}))) << shape.heads << " heads of " << shape.head_dim;
    EXPECT_LT(error_of(out[0], run({{400}})[0]), GetParam().attention_error) << shape.heads;
  }
}

// Heads of Gemma 4's sizes have a kernel of their own on some cards.
TEST_P(CudaAttention, ReadsLongPromptsAtTheRealHeadSizes) {
  for (const Shape& shape : {Shape{2, 1, 256, 200, {1e4F, 128}}, Shape{3, 1, 512, 0, {1e6F, 64}},
                             Shape{4, 2, 512, 0, {1e6F, 64}, 16, true}}) {
    draw(shape, {500, 30});
    pictures = {{320, 100}};
    const std::vector<Rows> out = run({{170, 0}, {330, 30}});
    for (int i = 0; i < 2; ++i) EXPECT_LT(error_of(out[i], expected(i)), GetParam().attention_error) << shape.heads;
  }
}

// The spans cross the end of the window and the ends of runs, and have more rows than a block takes.
TEST_P(CudaAttention, ChecksTheDraftsOfManySequencesAtOnce) {
  for (const Shape& shape : {Shape{4, 2, 256, 128, {1e4F, 128}}, Shape{6, 2, 64, 5, {1e4F, 32}, 8},
                             Shape{16, 2, 512, 0, {1e6F, 64}, 16, true}, Shape{16, 1, 256, 70, {1e4F, 128}, 4},
                             Shape{132, 66, 64, 0, {1e4F, 32}}}) {
    const StepRows prompts = {1, 60, 120, 190, 9};
    draw(shape, std::vector(5, 220));
    const std::vector<Rows> whole = run({StepRows(5, 220)});
    const std::vector<Rows> out = run({prompts, {8, 8, 8, 8, 8}, {2, 1, 2, 2, 2}, {5, 3, 1, 7, 4}, {4, 4, 4, 4, 3}});
    for (int i = 0; i < 5; ++i) {
      const auto drafts = [&](const Rows& rows) { return Rows(&rows[prompts[i]], &rows[prompts[i] + 15]); };
      EXPECT_LT(error_of(drafts(out[i]), drafts(whole[i])), GetParam().attention_error) << shape.heads << ", " << i;
    }
  }
}

// Two groups share their beginnings, and one sequence shares nothing.
TEST_P(CudaAttention, ReadsSharedKeysForManySequencesAtOnce) {
  for (const Shape& shape : {Shape{8, 1, 512, 0, {1e6F, 64}, 16, true}, Shape{4, 2, 64, 0, {1e6F, 16}, 8}}) {
    sources.clear();
    draw(shape, std::vector(13, 1170));
    StepRows prompts(13, 1153);
    for (int i = 2; i < 12; ++i) {
      const int length = i == 4 ? 1088 : 1152;
      for (const auto part : {&Sequence::keys, &Sequence::values}) {
        std::copy_n((drawn[i % 2].*part).begin(), length, (drawn[i].*part).begin());
      }
    }
    const std::vector<Rows> whole = run({StepRows(13, 1170)});

    StepRows rest(13);
    for (int i = 2; i < 12; ++i) {
      sources[i] = {i % 2, i == 4 ? 1088 : 1152};
      rest[i] = 1153 - sources[i].second;
      prompts[i] = 0;
    }
    const std::vector<Rows> out = run({prompts, rest, StepRows(13, 1), StepRows(13, 3), StepRows(13, 1)});
    for (int i = 0; i < 13; ++i) {
      const auto own = [](const Rows& rows) { return Rows(rows.begin() + 1152, rows.begin() + 1158); };
      EXPECT_LT(error_of(own(out[i]), own(whole[i])), GetParam().attention_error) << shape.heads << ", " << i;
    }
  }
}

// The attention of several rows leaves them ready for a product.
TEST_P(CudaAttention, HandsItsResultToTheNextProduct) {
  const StoredTensor stored = weights.make({Encoding::q4_0}, 48, 512);
  const std::unique_ptr<Weight> weight = backend->load_matrix(stored);
  for (const StepRows& step : {StepRows{3}, StepRows{8}, StepRows{50}, StepRows(40, 1)}) {
    const int rows = std::accumulate(step.begin(), step.end(), 0);
    draw({4, 2, 128, 0, {1e6F, 16}, 8, true}, step);
    const Tensor fused = output(rows, stored.rows);
    const Tensor apart = output(rows, stored.rows);
    after_attending = [&](Tensor out) { backend->project({out}, *weight, fused); };
    Rows attended;
    for (const Rows& own : run({step})) attended.insert(attended.end(), own.begin(), own.end());
    backend->project({upload_rows(attended)}, *weight, apart);
    EXPECT_TRUE(download(fused) == download(apart)) << rows;
  }
}

}  // namespace
}  // namespace gemlet
