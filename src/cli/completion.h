// What a shell offers when Tab is pressed. The scripts in completions/ ask `gemlet __complete WORD...`, so they know
// no flag themselves and never go out of date.
#pragma once

#include <span>
#include <string>

namespace gemlet::cli {

// `words` follow the program's name, and the last is the one being typed. Each line of the result is a candidate for
// it, a tab and a description. A last line ":files" asks the shell to offer the names of files as well.
std::string complete_words(std::span<const std::string> words);

}  // namespace gemlet::cli
