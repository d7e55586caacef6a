#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/command_line.h"

namespace gemlet::cli {

// Reads stdin as text: without a byte order mark, within a size limit, and ready to stop for Ctrl-C.
class StandardInput {
 public:
  std::string read_all();

  // Less its line ending. Nothing at the end of the input.
  std::optional<std::string> read_line();

  // Whether more has arrived, or the end has.
  bool is_ready() const;

 private:
  bool read_more();  // False at the end of the input.

  std::string buffer_;
  bool at_start_ = true;
  bool at_first_line_ = true;
};

// All of stdin. Someone at a terminal is told how to end it.
std::string read_stdin_text();

// Throws a usage error if what came on stdin looks like a binary file.
void refuse_binary(std::string_view piped);

// Reads token ids that are parted by commas or white space, with or without square brackets around them.
TokenIds parse_ids(std::string_view text, std::string_view source);

// The file of `media`, sized as the arguments say. A pipe is read here, and so is a file of modest size, which can then
// change or go without changing the conversation.
Media read_media(Media media, const Arguments& arguments);

// All the media that the arguments name.
std::vector<Media> read_media(const Arguments& arguments);

// The prompt that the arguments and stdin make up.
Prompt read_prompt(const Arguments& arguments);

}  // namespace gemlet::cli
