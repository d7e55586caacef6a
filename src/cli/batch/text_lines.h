#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "base/encoding/text_decoder.h"

namespace gemlet::cli {

// Reads a text file of any size, which may be a pipe, a line at a time.
class TextLines {
 public:
  TextLines(const std::filesystem::path& path, uint64_t longest_line);

  const std::string& name() const { return name_; }
  uint64_t longest_line() const { return longest_line_; }
  int64_t number() const { return number_; }  // Of the line that was read last, from 1.

  std::optional<std::string> next();  // Less its line ending.

  // The first 64 KiB or so. Only before `next` has been called.
  std::string_view start();

 private:
  void read_more();

  std::string name_;
  uint64_t longest_line_;
  std::ifstream file_;
  TextDecoder decoder_;
  std::string text_;
  size_t taken_ = 0;  // Of `text_`.
  int64_t number_ = 0;
};

}  // namespace gemlet::cli
