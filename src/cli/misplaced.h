// Words that stand where a text belongs, but are the name of a file or a model. The model would read just the name.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gemlet::cli {

// What else is on the command line, and makes a word more or less likely to be a mistake.
struct GivenFlags {
  bool model = false;
  std::vector<std::string> media;
};

// What was probably meant, or nothing if `word` reads as text.
std::optional<std::string> advice_if_file(const std::string& word, const GivenFlags& given);
std::optional<std::string> advice_if_model(const std::string& word, const GivenFlags& given);

// Whether `word` is the path of a file, and is spelled like one. A file called "hello" does not make "hello" a path.
bool names_a_file(const std::string& word);

}  // namespace gemlet::cli
