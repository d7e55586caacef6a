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

// A BPE vocabulary as its file states it. A space is written U+2581, and a byte piece "<0x41>".
struct Vocabulary {
  std::filesystem::path source;  // The file it came from, for messages.
  StringList pieces;             // By id.
  StringList merge_lefts;        // By rank, best first.
  StringList merge_rights;
  std::vector<int32_t> marker_ids;  // Pieces such as "<|turn>", which are matched whole and which merging never makes.

  // For the readers. Each refuses an empty piece.
  void add_merge(std::string_view left, std::string_view right);
  void add_merge(std::string_view joined);  // "left right"
  void add_marker(int32_t id);
};

// Reads the vocabulary of a model folder or a GGUF file, which need hold no weights. `path` may also name a
// tokenizer.json.
Vocabulary read_vocabulary(const std::filesystem::path& path);

}  // namespace gemlet
