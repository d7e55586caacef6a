#include "text/merge_table.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/fail.h"
#include "base/utf8.h"

namespace gemlet {
namespace {

constexpr size_t kBatch = 128;  // Merges whose cache misses are waited for together.

// Gemma's merges nearly always make the same piece as the one before, or the next piece, which saves a search.
std::optional<int32_t> find_joined(const PieceTable& pieces, std::string_view left, std::string_view right,
                                   int32_t previous) {
  for (const int32_t id : {previous, previous + 1}) {
    if (pieces.contains(id) && pieces[id].size() == left.size() + right.size() && pieces[id].starts_with(left) &&
        pieces[id].ends_with(right))
      return id;
  }
  return pieces.find(std::string(left).append(right));
}

}  // namespace

MergeTable::MergeTable(const Vocabulary& vocabulary, const PieceTable& pieces) {
  const size_t count = vocabulary.merge_lefts.size();
  if (count > kNever) {
    fail(ErrorKind::model, "{} has {} merges, but the limit is {}. Use a Gemma 4 tokenizer.",
         vocabulary.source.string(), count, kNever);
  }
  slots_.assign(count + count / 2 + 1, kEmpty);
  results_.reserve(count);

  for (size_t first = 0; first < count; first += kBatch)
    add_merges(vocabulary, pieces, first, std::min(kBatch, count - first));
}

void MergeTable::add_merges(const Vocabulary& vocabulary, const PieceTable& pieces, size_t first, size_t count) {
  const auto lefts = pieces.find_many(vocabulary.merge_lefts, first, count);
  const auto rights = pieces.find_many(vocabulary.merge_rights, first, count);
  std::array<uint64_t, kBatch> keys;
  for (size_t index = 0; index < count; ++index) {
    const std::string_view left = vocabulary.merge_lefts[first + index];
    const std::string_view right = vocabulary.merge_rights[first + index];
    const std::optional<int32_t> result = find_joined(pieces, left, right, results_.empty() ? 0 : results_.back());
    if (!lefts[index] || !rights[index] || !result) {
      fail(ErrorKind::model, "{} is damaged: it lacks a piece for the merge of \"{}\" and \"{}\". Download it again.",
           vocabulary.source.string(), repair_utf8(left.substr(0, 100)), repair_utf8(right.substr(0, 100)));
    }
    results_.push_back(*result);
    keys[index] = pair_key(*lefts[index], *rights[index]);
  }
  for (size_t index = 0; index < count; ++index) __builtin_prefetch(&slots_[first_slot(keys[index])]);
  for (size_t index = 0; index < count; ++index)
    slots_[slot_of(keys[index])] = keys[index] << kRankBits | (first + index);
}

}  // namespace gemlet
