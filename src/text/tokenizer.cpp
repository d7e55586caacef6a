#include "text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/markers.h"
#include "text/merger.h"

namespace gemlet {
namespace {

constexpr std::string_view kSpacePiece = "\u2581";

std::string byte_piece(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<uint8_t> parse_byte_piece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return byte;
}

void append_with_spaces(std::string_view piece, std::string& bytes) {
  for (size_t space; (space = piece.find(kSpacePiece)) != std::string_view::npos;) {
    bytes.append(piece.substr(0, space)) += ' ';
    piece.remove_prefix(space + kSpacePiece.size());
  }
  bytes += piece;
}

}  // namespace

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : source_(vocabulary.source), pieces_(vocabulary), merges_(vocabulary, pieces_) {
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) byte_ids_[byte] = find(byte_piece(byte));
  for (size_t code = 0; code < ascii_ids_.size(); ++code) ascii_ids_[code] = find(std::string{static_cast<char>(code)});
  ascii_ids_[' '] = find(kSpacePiece);
  index_added_tokens(vocabulary.added_tokens);
}

void Tokenizer::index_added_tokens(std::span<const AddedToken> tokens) {
  is_marker_.resize(size());
  std::vector<WholeTokens::Entry> added;
  std::vector<WholeTokens::Entry> markers;
  std::vector<WholeTokens::Entry> normalized;
  for (const auto [id, is_normalized] : tokens) {
    if (!pieces_.contains(id) || pieces_[id].empty()) {
      fail(ErrorKind::model, "{} is damaged: its added token {} has no text. Download it again.", source_.string(), id);
    }
    is_marker_[id] = std::ranges::count(kAllMarkers, pieces_[id]) > 0;
    if (is_marker_[id] || !is_normalized) {
      (is_marker_[id] ? markers : added).emplace_back(pieces_[id], id);
    } else {
      append_with_spaces(pieces_[id], normalized.emplace_back("", id).first);
    }
  }
  markers.insert(markers.end(), added.begin(), added.end());
  added_ = WholeTokens(std::move(added));
  added_and_markers_ = WholeTokens(std::move(markers));
  normalized_ = WholeTokens(std::move(normalized));
}

int32_t Tokenizer::byte_id(char byte) const {
  if (const std::optional<int32_t> id = byte_ids_[static_cast<uint8_t>(byte)]) return *id;
  fail(ErrorKind::model, "{} cannot spell this text: it lacks the piece {}. Use a Gemma 4 tokenizer.", source_.string(),
       byte_piece(byte));
}

std::vector<int32_t> Tokenizer::to_symbols(std::string_view text) const {
  std::vector<int32_t> symbols;
  symbols.reserve(text.size());
  while (!text.empty()) {
    const size_t size = utf8_character_size(text);
    const std::string_view character = text.substr(0, std::max<size_t>(size, 1));
    text.remove_prefix(character.size());

    const std::optional<int32_t> id = size == 0 ? std::nullopt : size == 1 ? ascii_ids_[character[0]] : find(character);
    if (id) {
      symbols.push_back(*id);
    } else {
      for (const char byte : character) symbols.push_back(byte_id(byte));
    }
  }
  return symbols;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const { return encode_with(added_and_markers_, text); }

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const { return encode_with(added_, text); }

std::vector<int32_t> Tokenizer::encode_with(const WholeTokens& whole, std::string_view text) const {
  std::vector<int32_t> ids;
  while (const std::optional<WholeTokens::Match> match = whole.find(text)) {
    append_normalized(text.substr(0, match->start), ids);
    ids.push_back(match->id);
    text.remove_prefix(match->end);
  }
  append_normalized(text, ids);
  return ids;
}

void Tokenizer::append_normalized(std::string_view text, std::vector<int32_t>& ids) const {
  std::string spaced;
  if (!normalized_.empty()) {
    append_with_spaces(text, spaced);
    text = spaced;
    while (const std::optional<WholeTokens::Match> match = normalized_.find(text)) {
      merge_symbols(merges_, to_symbols(text.substr(0, match->start)), ids);
      ids.push_back(match->id);
      text.remove_prefix(match->end);
    }
  }
  merge_symbols(merges_, to_symbols(text), ids);
}

void Tokenizer::append_bytes(int32_t id, std::string& bytes) const {
  if (!pieces_.contains(id)) {
    fail(ErrorKind::usage, "There is no token {}: the ids of this vocabulary run from 0 to {}.", id, size() - 1);
  }
  if (const std::optional<uint8_t> byte = parse_byte_piece(pieces_[id])) {
    bytes += static_cast<char>(*byte);
  } else {
    append_with_spaces(pieces_[id], bytes);
  }
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) append_bytes(id, bytes);
  return repair_utf8(bytes);
}

}  // namespace gemlet
