#include "text/text_stream.h"

#include <utility>

#include "base/utf8.h"

namespace gemlet {

std::string TextStream::push(int32_t id) {
  tokenizer_.append_bytes(id, held_);
  const size_t ready = held_.size() - utf8_unfinished_size(held_);
  std::string text = repair_utf8(std::string_view(held_).substr(0, ready));
  held_.erase(0, ready);
  return text;
}

std::string TextStream::finish() { return repair_utf8(std::exchange(held_, {})); }

}  // namespace gemlet
