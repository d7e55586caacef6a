#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory_meter.h"
#include "text/tokenizer.h"

namespace gemlet {

// What the writing of one prompt may take.
struct PromptLimits {
  MemoryMeter* memory = nullptr;  // It counts the work while that lasts, and keeps four bytes for each token.
  int context = 0;                // Unless it is 0, a text that is far too long for it is a context error.
};

// Builds a prompt from markers and text. All the text between two markers is encoded in one go, so the ids are those
// of the joined string, except that text never turns into a marker.
class PromptWriter {
 public:
  // Starts with <bos>. With `raw`, a marker that is spelled out in text does count as one.
  explicit PromptWriter(const Tokenizer& tokenizer, bool raw = false, PromptLimits limits = {});

  PromptWriter& text(std::string_view text);
  PromptWriter& plain_text(std::string_view text);  // Never holds a marker, even with `raw`.
  PromptWriter& marker(std::string_view marker);    // A model error if the vocabulary lacks it.

  int position() const { return static_cast<int>(ids_.size()); }  // Just after the last marker.

  MemoryMeter* memory() const { return limits_.memory; }

  std::vector<int32_t> finish();

 private:
  void expect_text(size_t bytes);
  void count_memory(size_t text_bytes);
  void encode_text();

  const Tokenizer& tokenizer_;
  bool raw_;
  PromptLimits limits_;
  MemoryMeter::Part working_;
  uint64_t text_bytes_ = 0;  // Of the whole prompt so far.
  std::vector<int32_t> ids_;
  std::string text_;  // Since the last marker.
};

}  // namespace gemlet
