// The one place where the bytes of users' files, pipes and arguments become text. A byte order mark names the encoding
// and is dropped; without one the bytes must be UTF-8. Anything else is an `io` error, as a guess could be wrong.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct UConverter;

namespace gemlet {

// NUL is valid UTF-8, but no editor writes it, and UTF-16 without its mark is full of it.
enum class Nul { refuse, keep };

// Decodes a stream in pieces, which may end in the middle of a character.
class TextDecoder {
 public:
  // The first piece must hold any mark whole.
  static constexpr size_t kLongestMark = 4;

  // `source` is what an error calls the bytes.
  explicit TextDecoder(std::string source, Nul nul = Nul::refuse) : source_(std::move(source)), nul_(nul) {}

  // Appends UTF-8 to `text`. If this throws, all that came before the fault has been appended.
  void decode(std::string_view bytes, bool is_last, std::string& text);

  std::string_view encoding() const { return encoding_; }

 private:
  void open(std::string_view& bytes);

  std::string source_;
  Nul nul_;
  const char* encoding_ = "UTF-8";
  std::shared_ptr<UConverter> converter_;
  int64_t line_ = 1;
};

std::string decode_text(std::string_view bytes, std::string source, Nul nul = Nul::refuse);

// A whole file, which may be a pipe. One larger than `limit` bytes is refused.
std::string read_text_file(const std::filesystem::path& path, uint64_t limit, Nul nul = Nul::refuse);

// `text` with LF for each CRLF; or for each CR, if that is its only kind of line ending.
std::string with_line_feeds(std::string_view text);

}  // namespace gemlet
