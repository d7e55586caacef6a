#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/vocabulary.h"
#include "text/merge_table.h"
#include "text/piece_table.h"
#include "text/whole_tokens.h"

namespace gemlet {

// Gemma's tokenizer: byte-pair encoding over characters, with byte pieces for those that the vocabulary lacks and for
// invalid UTF-8. Time is in proportion to the text. Safe to use from several threads.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  int size() const { return pieces_.size(); }
  const std::filesystem::path& source() const { return source_; }

  // A marker spelled out in the text, such as "<|turn>", becomes its id, as does an added token. No BOS is added.
  std::vector<int32_t> encode(std::string_view text) const;

  // For text that is not to be trusted with markers: their spellings stay ordinary text. Added tokens still count.
  std::vector<int32_t> encode_plain(std::string_view text) const;

  // Valid UTF-8, with the markers spelled out and U+FFFD for each stray byte. An id out of range is a usage error.
  std::string decode(std::span<const int32_t> ids) const;

  // Appends what one token stands for, which may be part of a character. An id out of range is a usage error.
  void append_bytes(int32_t id, std::string& bytes) const;

  // `piece` is spelled as in the vocabulary, with U+2581 for a space.
  std::optional<int32_t> find(std::string_view piece) const { return pieces_.find(piece); }

  // Whether it is one of Gemma's own special tokens. Those that a fine-tune added stand for their text.
  bool is_marker(int32_t id) const { return pieces_.contains(id) && is_marker_[id]; }

 private:
  void index_added_tokens(std::span<const AddedToken> tokens);
  std::vector<int32_t> encode_with(const WholeTokens& whole, std::string_view text) const;
  void append_normalized(std::string_view text, std::vector<int32_t>& ids) const;
  int32_t byte_id(char byte) const;
  std::vector<int32_t> to_symbols(std::string_view text) const;  // The ids before any merge.

  std::filesystem::path source_;
  PieceTable pieces_;
  MergeTable merges_;
  std::array<std::optional<int32_t>, 128> ascii_ids_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  std::vector<bool> is_marker_;
  WholeTokens added_;  // Those that are not normalized.
  WholeTokens added_and_markers_;
  WholeTokens normalized_;  // With a space for each U+2581.
};

}  // namespace gemlet
