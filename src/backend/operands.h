// What the ops of a Backend take, beside tensors. Every pointer here is to the back end's memory, and every span is
// in the host's.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "backend/low_rank.h"
#include "backend/tensor.h"
#include "os/stored_tensor.h"

namespace gemlet {

// Up to this many rows, a row's result has the same bits whichever other rows share the op.
constexpr int kMaxDecodeRows = 8;

// x / sqrt(mean(x²) + epsilon) * weight, over each row or each head.
struct Norm {
  const float* weight = nullptr;  // Null for none.
  float epsilon = 0;

  bool operator==(const Norm&) const = default;
};

// The rows that enter a matrix product. They are normed on the way in, so that a back end can norm and quantise them
// in one pass.
struct Input {
  Tensor x;
  std::optional<Norm> norm;
};

struct Projection {
  const Weight* weight = nullptr;
  Tensor out;  // [rows of the input, weight->rows], or narrower for the leading outputs alone.
};

// A sequence's keys and values lie in blocks of so many tokens. A block holds all the layers of one kind.
constexpr int kKvBlockTokens = 64;
enum KvKind : uint8_t { kFullKv, kSlidingKv };
inline constexpr std::array kKvKinds{kFullKv, kSlidingKv};
constexpr KvKind kv_kind(int window) { return window > 0 ? kSlidingKv : kFullKv; }

// The blocks of one kind that a step reads and writes for one sequence.
struct BlockTable {
  std::span<uint8_t* const> blocks;
  int first_block = 0;  // The first in the list begins at this many times kKvBlockTokens.

  // The step's rows before this position will be behind the window when it ends, and are not stored. In a span of more
  // than kMaxDecodeRows, a block that holds only earlier positions may come again, for later ones.
  int first_stored = 0;

  uint8_t* block_of(int position) const { return blocks[position / kKvBlockTokens - first_block]; }
};

// Consecutive tokens of one sequence. A step's rows are its spans, one after another.
struct Span {
  int first_position = 0;
  int rows = 0;

  // A drafter's row brings no key of its own. It sees the keys before its position, and with a window, one more of them
  // than the window holds. In a step with such a span, all are like it and have one row.
  bool has_keys = true;

  std::array<BlockTable, 2> tables{};  // By KvKind. A two-way model has none.
};

// Element n of a head pairs with n + head_dim / 2, and for n < pairs turns by position * base^(-2n / head_dim).
struct Rope {
  float base = 0;
  int pairs = 0;
};

// Room for the keys and for the values of `capacity` tokens, each [kv_heads, capacity, the bytes of a head].
struct KvRows {
  uint8_t* keys = nullptr;
  uint8_t* values = nullptr;
  int capacity = 0;
};

// Where one layer's keys and its values begin in a block, in bytes.
struct KvPlace {
  uint64_t keys = 0;
  uint64_t values = 0;

  KvRows in(uint8_t* block) const { return {block + keys, block + values, kKvBlockTokens}; }
  bool operator==(const KvPlace&) const = default;
};

// How a layer's keys and values are kept, in flight and in the caches. kv_layout.h has the details.
struct KvFormat {
  int bits = 16;  // Or 8, or 4.

  // Set where a key is its value times this weight, turned, and the two are joined in the rows of the keys.
  const float* key_weight = nullptr;
};

struct AttentionLayer {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // The query at position i sees keys i - window < j <= i; 0 for no limit.
  Rope rope;

  // This step's keys and values, by row. They stay apart from the caches until the layer is done with them, as a long
  // span reuses blocks that its first rows still need. One of up to kMaxDecodeRows does not, so for that a back end may
  // as well write straight to the cache.
  KvRows in_flight;

  KvPlace place;
  KvFormat format;

  // Runs of the step's rows, each inside one span, whose queries also see the later keys of their own run.
  std::span<const RowRange> blocks;

  // The query at position i also sees the later keys of its span, j < i + window. Each span is then a whole sequence,
  // keys have 16 bits and are staged in the order of their rows, there are no caches, and nothing is committed.
  bool two_way = false;
};

constexpr int kMaxExpertsPerRow = 16;

// The router's choice for each row, best first. Both arrays are [rows, per_row].
struct Routing {
  int32_t* experts = nullptr;
  float* weights = nullptr;
  int rows = 0;
  int per_row = 0;
};

// One layer's experts on disk: stacks of [width, hidden], [width, hidden] and [hidden, width].
struct StoredExperts {
  StoredTensor gate;
  StoredTensor up;
  StoredTensor down;

  uint64_t bytes() const { return gate.bytes() + up.bytes() + down.bytes(); }
  std::array<StoredTensor, 3> stacks() const { return {gate, up, down}; }
};

// out[row] = the sum over the row's experts e of weight * down_e(gelu(gate_e(in[row])) * up_e(in[row])).
struct Mixture {
  Input in;
  Routing routing;
  Tensor out;
};

struct Candidate {
  int32_t id = 0;
  float logit = 0;
};

// What is wanted of one row of logits, in host memory.
struct Ranking {
  int row = 0;

  // Gets the highest, preferring the lower id among equals and a NaN to any number. They come in any order, but by id
  // if there is room for the whole row. It is cut short if fewer are allowed.
  std::span<Candidate> best{};
  std::span<const uint64_t> allowed{};  // A bit for each id, from the lowest; none past the end is. Empty: all are.

  std::span<Candidate> named{};  // These have their ids, and get their logits.

  // With a cap, which may be 0, this becomes the logarithm of the sum of exp(soft_cap(logit)) over the whole row. It is
  // a NaN if any logit is not finite.
  std::optional<float> cap{};
  float log_total = 0;
};

// A vocabulary in clusters of equal size, of which each row has its own best few.
struct Clusters {
  Tensor scores;  // [rows, clusters], ranked as logits are.
  int chosen = 0;
  const int32_t* tokens = nullptr;  // [clusters, tokens of one]
};

}  // namespace gemlet
