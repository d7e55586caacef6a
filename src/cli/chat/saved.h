// A conversation in a file, which is the body of a request to OpenAI's chat completions, with its media inside.
#pragma once

#include <filesystem>
#include <vector>

#include "gemlet/chat.h"

namespace gemlet::cli {

// Only its owner can read the file. One that is there already is replaced whole, or else left as it was.
void save_messages(const std::vector<Message>& messages, const std::filesystem::path& path);

// They are the system's, the user's and the assistant's.
std::vector<Message> load_messages(const std::filesystem::path& path);

}  // namespace gemlet::cli
