#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/vocabulary.h"
#include "text/piece_table.h"

namespace gemlet {

// Which pairs of pieces merge, in what order and into what. 16 bytes a merge.
class MergeTable {
  // A slot holds both ids and the rank.
  static constexpr int kIdBits = PieceTable::kIdBits;
  static constexpr int kRankBits = 64 - 2 * kIdBits;

 public:
  static constexpr uint32_t kNever = (1U << kRankBits) - 1;  // The rank of a pair that does not merge.

  // `pieces` stands in for those of `vocabulary`.
  MergeTable(const Vocabulary& vocabulary, const PieceTable& pieces);

  // Lower ranks merge first.
  uint32_t rank(int32_t left, int32_t right) const { return slots_[slot_of(pair_key(left, right))] & kNever; }
  int32_t result(uint32_t rank) const { return results_[rank]; }

 private:
  static constexpr uint64_t kEmpty = ~uint64_t{0};  // Its rank reads as kNever.

  void add_merges(const Vocabulary& vocabulary, const PieceTable& pieces, size_t first, size_t count);

  static uint64_t pair_key(uint64_t left, uint64_t right) { return left << kIdBits | right; }

  size_t first_slot(uint64_t key) const {
    const uint64_t hash = (key * 0x9E3779B97F4A7C15) >> 32;
    return (hash * slots_.size()) >> 32;
  }

  // Where the pair is, or else where it would go.
  size_t slot_of(uint64_t key) const {
    size_t slot = first_slot(key);
    while (slots_[slot] >> kRankBits != key && slots_[slot] != kEmpty) {
      if (++slot == slots_.size()) slot = 0;
    }
    return slot;
  }

  std::vector<uint64_t> slots_;   // By open addressing, two thirds full.
  std::vector<int32_t> results_;  // By rank.
};

}  // namespace gemlet
