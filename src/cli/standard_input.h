#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "base/encoding/text_decoder.h"

namespace gemlet::cli {

// Reads stdin as text, within a size limit, and ready to stop for Ctrl-C.
class StandardInput {
 public:
  explicit StandardInput(Nul nul = Nul::refuse) : decoder_("stdin", nul) {}

  // With its line endings as they are. Someone at a terminal is told how to end it, and a slow pipe is reported with
  // `while_waiting`.
  std::string read_all(std::string_view while_waiting = "Waiting for stdin to end.");

  // Less its line ending. Nothing at the end of the input. The lines before a fault in the encoding are all returned.
  std::optional<std::string> read_line();

  // Whether `read_line` would return at once, and without an error.
  bool has_line();

 private:
  bool needs_more_for_a_line() const { return !ended_ && text_.find('\n') == std::string::npos; }
  void read_more();

  TextDecoder decoder_;
  std::string undecoded_;
  std::string text_;
  bool at_start_ = true;
  bool at_first_line_ = true;
  bool ended_ = false;
  std::exception_ptr fault_;  // In what follows `text_`.
};

}  // namespace gemlet::cli
