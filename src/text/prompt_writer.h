#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace gemlet {

// Builds a prompt from markers and text. All the text between two markers is encoded in one go, so the ids are those
// of the joined string, except that text never turns into a marker.
class PromptWriter {
 public:
  // Starts with <bos>. With `raw`, a marker that is spelled out in text does count as one.
  explicit PromptWriter(const Tokenizer& tokenizer, bool raw = false);

  PromptWriter& text(std::string_view text);
  PromptWriter& plain_text(std::string_view text);  // Never holds a marker, even with `raw`.
  PromptWriter& marker(std::string_view marker);    // A model error if the vocabulary lacks it.

  int position() const { return static_cast<int>(ids_.size()); }  // Just after the last marker.

  std::vector<int32_t> finish();

 private:
  void encode_text();

  const Tokenizer& tokenizer_;
  bool raw_;
  std::vector<int32_t> ids_;
  std::string text_;  // Since the last marker.
};

}  // namespace gemlet
