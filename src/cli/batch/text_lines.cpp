#include "cli/batch/text_lines.h"

#include <array>
#include <cerrno>
#include <utility>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "cli/signals.h"

namespace gemlet::cli {

TextLines::TextLines(const std::filesystem::path& path, uint64_t longest_line)
    : name_(path == "-" ? "stdin" : path.string()),
      longest_line_(longest_line),
      file_(path == "-" ? "/dev/stdin" : path, std::ios::binary),
      decoder_(name_) {
  if (!file_) fail(ErrorKind::io, "cannot open {}: {}", name_, describe_errno(errno));
}

std::string_view TextLines::start() {
  if (text_.empty() && !file_.eof()) read_more();
  return text_;
}

std::optional<std::string> TextLines::next() {
  size_t end = text_.find('\n', taken_);
  while (end == std::string::npos && !file_.eof()) {
    text_.erase(0, std::exchange(taken_, 0));
    const size_t searched = text_.size();
    if (searched > longest_line_) {
      fail(ErrorKind::io, "line {} of {} is longer than the limit of {}", number_ + 1, name_,
           format_bytes(longest_line_));
    }
    read_more();
    end = text_.find('\n', searched);
  }
  if (end == std::string::npos && number_ == 0) {  // Its lines may end with carriage returns alone.
    text_ = with_line_feeds(text_);
    end = text_.find('\n');
  }
  if (taken_ >= text_.size()) return std::nullopt;
  std::string line = text_.substr(taken_, end - taken_);
  taken_ += line.size() + 1;
  ++number_;
  while (line.ends_with('\r')) line.pop_back();
  return line;
}

void TextLines::read_more() {
  std::array<char, 64 * kKiB> piece;
  file_.read(piece.data(), piece.size());
  check_stop();
  if (!file_ && !file_.eof()) fail(ErrorKind::io, "cannot read {}: {}", name_, describe_errno(errno));
  decoder_.decode({piece.data(), static_cast<size_t>(file_.gcount())}, file_.eof(), text_);
}

}  // namespace gemlet::cli
