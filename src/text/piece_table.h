#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/vocabulary.h"

namespace gemlet {

// The pieces of a vocabulary, by id and by spelling.
class PieceTable {
 public:
  static constexpr int kIdBits = 21;
  static constexpr uint32_t kMaxPieces = (1U << kIdBits) - 1;

  explicit PieceTable(Vocabulary& vocabulary);  // Takes the pieces out of it.

  int size() const { return static_cast<int>(pieces_.size()); }
  bool contains(int32_t id) const { return id >= 0 && id < size(); }
  std::string_view operator[](int32_t id) const { return pieces_[id]; }

  std::optional<int32_t> find(std::string_view piece) const { return id_at(slot_of(piece, hash_of(piece))); }

  // The ids of `count` pieces of a list. Faster than one at a time, as the cache misses overlap.
  std::vector<std::optional<int32_t>> find_many(const StringList& list, size_t first, size_t count) const;

 private:
  static constexpr uint32_t kEmpty = ~uint32_t{0};

  static uint32_t hash_of(std::string_view piece) {
    return static_cast<uint32_t>(std::hash<std::string_view>()(piece));
  }
  std::vector<uint32_t> hash_and_prefetch(const StringList& list, size_t first, size_t count) const;
  size_t wrap(size_t slot) const { return slot & (slots_.size() - 1); }
  size_t slot_of(std::string_view piece, uint32_t hash) const;  // Where it is, or else where it would go.

  std::optional<int32_t> id_at(size_t slot) const {
    return slots_[slot] == kEmpty ? std::nullopt : std::optional<int32_t>(slots_[slot] & kMaxPieces);
  }

  StringList pieces_;
  // By open addressing: a power of two in size, and at most half full. Above its id a slot keeps the top of the hash,
  // which spares a look at the spelling of most other pieces.
  std::vector<uint32_t> slots_;
};

}  // namespace gemlet
