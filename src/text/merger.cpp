// Gemma's tokenizer does not split text into words first, so a whole document is one run of symbols. Merging it at
// once would take a priority queue as large as the document. We go window by window instead, and lose nothing:
//
// A row of tokens is the encoding of its text exactly if each two neighbours are the encoding of theirs. (The first
// merge to cross a border between tokens would cross it just the same with only those two present.) So two encodings
// that overlap in one whole token can be joined there.
#include "text/merger.h"

#include <algorithm>
#include <bit>

namespace gemlet {
namespace {

constexpr size_t kWindow = 224;  // New symbols in a window. With the overlap it usually stays within 256.

struct Token {
  int32_t id;
  uint32_t length;  // In symbols.

  bool operator==(const Token&) const = default;
};

// Encodes a short run of symbols.
class Window {
 public:
  explicit Window(const MergeTable& merges) : merges_(merges) {}

  void encode(std::span<const int32_t> symbols) {
    start(symbols);
    while (rank_of(tree_[1]) != MergeTable::kNever) merge(position_of(tree_[1]), rank_of(tree_[1]));
  }

  Token first() const { return tokens_[0]; }

  void append_to(std::vector<Token>& out) const {
    for (size_t at = 0; at < tokens_.size(); at += tokens_[at].length) out.push_back(tokens_[at]);
  }

 private:
  // A pair that may merge. The least one goes first.
  using Candidate = uint64_t;
  static Candidate candidate(uint64_t rank, uint64_t position) { return rank << 32 | position; }
  static uint32_t rank_of(Candidate pair) { return pair >> 32; }
  static uint32_t position_of(Candidate pair) { return static_cast<uint32_t>(pair); }

  void start(std::span<const int32_t> symbols) {
    leaves_ = std::bit_ceil(symbols.size());
    tokens_.resize(symbols.size());
    previous_.resize(symbols.size());
    tree_.assign(2 * leaves_, candidate(MergeTable::kNever, 0));
    for (uint32_t at = 0; at < symbols.size(); ++at) {
      tokens_[at] = {symbols[at], 1};
      if (at == 0) continue;
      previous_[at] = at - 1;
      tree_[leaves_ + at - 1] = candidate(merges_.rank(symbols[at - 1], symbols[at]), at - 1);
    }
    for (size_t node = leaves_ - 1; node > 0; --node) tree_[node] = std::min(tree_[2 * node], tree_[2 * node + 1]);
  }

  void merge(uint32_t left, uint32_t rank) {
    const uint32_t right = left + tokens_[left].length;
    const uint32_t after = right + tokens_[right].length;
    const int32_t id = merges_.result(rank);
    tokens_[left] = {id, after - left};

    const bool is_last = after == tokens_.size();
    if (!is_last) previous_[after] = left;
    set_rank(right, MergeTable::kNever);
    set_rank(left, is_last ? MergeTable::kNever : merges_.rank(id, tokens_[after].id));
    if (left > 0) set_rank(previous_[left], merges_.rank(tokens_[previous_[left]].id, id));
  }

  void set_rank(uint32_t position, uint32_t rank) {
    size_t node = leaves_ + position;
    Candidate best = tree_[node] = candidate(rank, position);
    for (; node > 1; node /= 2) tree_[node / 2] = best = std::min(best, tree_[node ^ 1]);
  }

  const MergeTable& merges_;
  std::vector<Token> tokens_;       // Each at the position of its first symbol.
  std::vector<uint32_t> previous_;  // Where the token before starts.
  std::vector<Candidate> tree_;     // A tournament: a leaf for each position, and the winner at index 1.
  size_t leaves_ = 0;
};

}  // namespace

void merge_symbols(const MergeTable& merges, std::span<const int32_t> symbols, std::vector<int32_t>& ids) {
  Window window(merges);
  std::vector<Token> tokens;  // The encoding of the symbols before `done`.
  for (size_t done = 0; done < symbols.size();) {
    const size_t end = std::min(done + kWindow, symbols.size());
    // Take back ever more tokens into the window, until the first of them comes out unchanged.
    for (size_t overlap = 2;; overlap *= 2) {
      Token joint{};
      for (size_t taken = 0; taken < overlap && !tokens.empty(); ++taken) {
        joint = tokens.back();
        tokens.pop_back();
        done -= joint.length;
      }
      window.encode(symbols.subspan(done, end - done));
      if (tokens.empty() || window.first() == joint) break;
    }
    window.append_to(tokens);
    done = end;
  }
  for (const Token& token : tokens) ids.push_back(token.id);
}

}  // namespace gemlet
