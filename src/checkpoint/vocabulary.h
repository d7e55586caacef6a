#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet {

// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    ends_.push_back(static_cast<uint32_t>(bytes_.size()));
  }

  size_t size() const { return ends_.size(); }

  std::string_view operator[](size_t index) const {
    const uint32_t begin = index == 0 ? 0 : ends_[index - 1];
    return {bytes_.data() + begin, ends_[index] - begin};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> ends_;
};

// A piece that is matched whole, before any merging: one of Gemma's markers, such as "<|turn>", or a fine-tune's own.
struct AddedToken {
  int32_t id = 0;
  bool normalized = false;  // It is looked for after the others, and a space and U+2581 count as the same.
};

// A BPE vocabulary as its file states it. A space is written U+2581, and a byte piece "<0x41>".
struct Vocabulary {
  std::filesystem::path source;  // The file it came from, for messages.
  StringList pieces;             // By id.
  StringList merge_lefts;        // By rank, best first.
  StringList merge_rights;
  std::vector<AddedToken> added_tokens;

  // For the readers. Each refuses an empty piece.
  void add_merge(std::string_view left, std::string_view right);
  void add_merge(std::string_view joined);  // "left right"
  void add_token(AddedToken token);
};

// Reads the vocabulary of a model folder or a GGUF file, which need hold no weights. `path` may also name a
// tokenizer.json.
Vocabulary read_vocabulary(const std::filesystem::path& path);

}  // namespace gemlet
