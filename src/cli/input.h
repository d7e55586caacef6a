#pragma once

#include <string>
#include <string_view>

#include "cli/command_line.h"

namespace gemlet::cli {

// The text of an argument, which an error calls `name`: exactly, or with LF as its line ending.
std::string exact_argument(std::string_view given, const std::string& name);
std::string text_argument(std::string_view given, const std::string& name);

// Reads token ids that are parted by commas or white space, with or without square brackets around them.
TokenIds parse_ids(std::string_view text, std::string_view source);

// Gives a picture the size that the arguments ask for.
void size_picture(Media& media, const Arguments& arguments);

// The file of `media`, sized as the arguments say. A pipe is read here, and so is a file of modest size, which can then
// change or go without changing the conversation.
Media read_media(Media media, const Arguments& arguments);

// All the media that the arguments name.
std::vector<Media> read_media(const Arguments& arguments);

// The prompt that the arguments and stdin make up.
Prompt read_prompt(const Arguments& arguments);

}  // namespace gemlet::cli
