#include "text/prompt_writer.h"

#include <utility>

#include "base/fail.h"
#include "text/markers.h"

namespace gemlet {

PromptWriter::PromptWriter(const Tokenizer& tokenizer, bool raw)
    : tokenizer_(tokenizer), raw_(raw), ids_{begin_marker(tokenizer)} {}

PromptWriter& PromptWriter::text(std::string_view text) {
  text_ += text;
  return *this;
}

PromptWriter& PromptWriter::plain_text(std::string_view text) {
  encode_text();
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
  ids_.push_back(*id);
  return *this;
}

std::vector<int32_t> PromptWriter::finish() {
  encode_text();
  return std::move(ids_);
}

void PromptWriter::encode_text() {
  if (text_.empty()) return;
  const std::vector<int32_t> ids = raw_ ? tokenizer_.encode(text_) : tokenizer_.encode_plain(text_);
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  text_.clear();
}

}  // namespace gemlet
