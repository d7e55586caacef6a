#pragma once

#include <cstdint>
#include <string>

#include "text/tokenizer.h"

namespace gemlet {

// Decodes tokens as they come. Each part is valid UTF-8, and the parts add up to Tokenizer::decode of all the tokens.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // The characters that this token completes.
  std::string push(int32_t id);

  // U+FFFD for each byte of a character left unfinished. The stream then starts afresh.
  std::string finish();

 private:
  const Tokenizer& tokenizer_;
  std::string held_;
};

}  // namespace gemlet
