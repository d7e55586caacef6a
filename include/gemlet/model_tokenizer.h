#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet {

class Tokenizer;

// A model's tokenizer, without its weights. Safe to use from several threads, and cheap to copy.
class ModelTokenizer {
 public:
  // `model` is what an Engine takes, though it need hold no weights, or a tokenizer.json.
  explicit ModelTokenizer(const std::filesystem::path& model);

  // No <bos> is added, and a marker that the text spells out, such as "<|turn>", becomes its token.
  std::vector<int32_t> tokenize(std::string_view text) const;

  // For text that is not to be trusted with markers: their spellings stay ordinary text.
  std::vector<int32_t> tokenize_plain(std::string_view text) const;

  // Valid UTF-8, with the markers spelled out and U+FFFD for each stray byte. An id out of range is a `usage` error.
  std::string detokenize(std::span<const int32_t> ids) const;

 private:
  std::shared_ptr<const Tokenizer> tokenizer_;
};

}  // namespace gemlet
