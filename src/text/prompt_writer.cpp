#include "text/prompt_writer.h"

#include "base/prompt_bytes.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "text/markers.h"

namespace gemlet {
namespace {

constexpr uint64_t kMostBytesPerToken = 64;         // No piece of Gemma's vocabulary spells as many.
constexpr uint64_t kAlwaysCountedBytes = 4 * kMiB;  // Agents ask for a prompt's length to learn how far to shorten it.

}  // namespace

PromptWriter::PromptWriter(const Tokenizer& tokenizer, bool raw, PromptLimits limits)
    : tokenizer_(tokenizer), raw_(raw), limits_(limits), working_(limits.memory), ids_{begin_marker(tokenizer)} {}

PromptWriter& PromptWriter::text(std::string_view text) {
  expect_text(text.size());
  text_ += text;
  return *this;
}

PromptWriter& PromptWriter::plain_text(std::string_view text) {
  encode_text();
  expect_text(text.size());
  const std::vector<int32_t> ids = tokenizer_.encode_plain(text);
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  return *this;
}

PromptWriter& PromptWriter::marker(std::string_view marker) {
  const std::optional<int32_t> id = tokenizer_.find(marker);
  if (!id) {
    fail(ErrorKind::model,
         "{} lacks the token {}, which Gemma 4's chat format needs. Use --raw to send the prompt as it is.",
         tokenizer_.source().string(), marker);
  }
  encode_text();
  count_memory(/*text_bytes=*/0);
  ids_.push_back(*id);
  return *this;
}

std::vector<int32_t> PromptWriter::finish() {
  encode_text();
  count_memory(/*text_bytes=*/0);
  ids_.shrink_to_fit();
  working_.set(sizeof(int32_t) * ids_.size());
  working_.keep();
  return std::move(ids_);
}

void PromptWriter::expect_text(size_t bytes) {
  text_bytes_ += bytes;
  if (limits_.context > 0 && text_bytes_ > std::max(kAlwaysCountedBytes, kMostBytesPerToken * limits_.context)) {
    fail(ErrorKind::context, "the prompt has at least {} of text, but the context holds {} tokens; shorten it",
         format_bytes(text_bytes_), limits_.context);
  }
  count_memory(text_.size() + bytes);
}

// The ids count twice, as a vector that grows is copied.
void PromptWriter::count_memory(size_t text_bytes) {
  working_.set(2 * sizeof(int32_t) * ids_.size() + kTokenizingBytesPerByte * text_bytes);
}

void PromptWriter::encode_text() {
  if (text_.empty()) return;
  const std::vector<int32_t> ids = raw_ ? tokenizer_.encode(text_) : tokenizer_.encode_plain(text_);
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  std::string().swap(text_);
}

}  // namespace gemlet
