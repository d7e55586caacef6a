#include "text/piece_table.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.h"

namespace gemlet {

PieceTable::PieceTable(Vocabulary& vocabulary) : pieces_(std::exchange(vocabulary.pieces, {})) {
  if (pieces_.size() > kMaxPieces) {
    fail(ErrorKind::model, "{} has {} pieces, but the limit is {}. Use a Gemma 4 tokenizer.",
         vocabulary.source.string(), pieces_.size(), kMaxPieces);
  }
  slots_.assign(std::bit_ceil(2 * pieces_.size()), kEmpty);

  constexpr size_t kPiecesAtOnce = 128;
  for (uint32_t id = 0; id < pieces_.size();) {
    for (const uint32_t hash : hash_and_prefetch(pieces_, id, std::min(kPiecesAtOnce, pieces_.size() - id))) {
      slots_[slot_of(pieces_[id], hash)] = (hash & ~kMaxPieces) | id;
      ++id;
    }
  }
}

std::vector<uint32_t> PieceTable::hash_and_prefetch(const StringList& list, size_t first, size_t count) const {
  std::vector<uint32_t> hashes(count);
  for (size_t index = 0; index < count; ++index) hashes[index] = hash_of(list[first + index]);
  for (const uint32_t hash : hashes) __builtin_prefetch(&slots_[wrap(hash)]);
  return hashes;
}

size_t PieceTable::slot_of(std::string_view piece, uint32_t hash) const {
  for (size_t slot = wrap(hash);; slot = wrap(slot + 1)) {
    const uint32_t entry = slots_[slot];
    if (entry == kEmpty || ((entry ^ hash) >> kIdBits == 0 && pieces_[entry & kMaxPieces] == piece)) return slot;
  }
}

std::vector<std::optional<int32_t>> PieceTable::find_many(const StringList& list, size_t first, size_t count) const {
  const std::vector<uint32_t> hashes = hash_and_prefetch(list, first, count);
  for (const uint32_t hash : hashes) {
    if (const std::optional<int32_t> id = id_at(wrap(hash))) __builtin_prefetch(pieces_[*id].data());
  }
  std::vector<std::optional<int32_t>> ids(count);
  for (size_t index = 0; index < count; ++index) ids[index] = id_at(slot_of(list[first + index], hashes[index]));
  return ids;
}

}  // namespace gemlet
