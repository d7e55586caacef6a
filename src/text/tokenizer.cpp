#include "text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/fail.h"
#include "text/merger.h"
#include "text/utf8.h"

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

}  // namespace

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : source_(vocabulary.source), pieces_(vocabulary), merges_(vocabulary, pieces_) {
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) byte_ids_[byte] = find(byte_piece(byte));
  for (size_t code = 0; code < ascii_ids_.size(); ++code) ascii_ids_[code] = find(std::string{static_cast<char>(code)});
  ascii_ids_[' '] = find(kSpacePiece);
  index_markers(vocabulary.marker_ids);
}

void Tokenizer::index_markers(std::span<const int32_t> marker_ids) {
  is_marker_.resize(size());
  std::set<size_t> sizes;
  for (const int32_t id : marker_ids) {
    if (!pieces_.contains(id) || pieces_[id].empty()) {
      fail(ErrorKind::model, "{} is damaged: its special token {} has no text. Download it again.", source_.string(),
           id);
    }
    is_marker_[id] = true;
    starts_marker_[static_cast<uint8_t>(pieces_[id][0])] = true;
    sizes.insert(pieces_[id].size());
  }
  marker_sizes_.assign(sizes.rbegin(), sizes.rend());
}

std::optional<int32_t> Tokenizer::leading_marker(std::string_view text) const {
  if (!starts_marker_[static_cast<uint8_t>(text[0])]) return std::nullopt;
  for (const size_t marker_size : marker_sizes_) {
    const std::optional<int32_t> id = find(text.substr(0, marker_size));
    if (id && is_marker_[*id]) return id;
  }
  return std::nullopt;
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

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  for (size_t plain = 0; plain < text.size();) {
    const std::optional<int32_t> marker = leading_marker(text.substr(plain));
    if (!marker) {
      ++plain;
      continue;
    }
    merge_symbols(merges_, to_symbols(text.substr(0, plain)), ids);
    ids.push_back(*marker);
    text.remove_prefix(plain + pieces_[*marker].size());
    plain = 0;
  }
  merge_symbols(merges_, to_symbols(text), ids);
  return ids;
}

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const {
  std::vector<int32_t> ids;
  merge_symbols(merges_, to_symbols(text), ids);
  return ids;
}

void Tokenizer::append_bytes(int32_t id, std::string& bytes) const {
  if (!pieces_.contains(id)) {
    fail(ErrorKind::usage, "There is no token {}: the ids of this vocabulary run from 0 to {}.", id, size() - 1);
  }
  std::string_view piece = pieces_[id];
  if (const std::optional<uint8_t> byte = parse_byte_piece(piece)) {
    bytes += static_cast<char>(*byte);
    return;
  }
  for (size_t space; (space = piece.find(kSpacePiece)) != std::string_view::npos;) {
    bytes.append(piece.substr(0, space)) += ' ';
    piece.remove_prefix(space + kSpacePiece.size());
  }
  bytes += piece;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) append_bytes(id, bytes);
  return repair_utf8(bytes);
}

}  // namespace gemlet
