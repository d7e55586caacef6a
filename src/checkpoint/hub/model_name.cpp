#include "checkpoint/hub/model_name.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/ascii.h"

namespace gemlet::hub {
namespace {

// The hub's rule for the name of an owner or a repository. "--" would be ambiguous in the cache.
bool is_valid_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

std::string list_short_names() {
  std::string list;
  for (const ShortName& entry : kShortNames) list.append(list.empty() ? "" : ", ").append(entry.name);
  return list;
}

std::optional<ModelName> parse_model_name(std::string_view text) {
  for (const ShortName& entry : kShortNames) {
    if (upper_case(text) == upper_case(entry.name)) return ModelName{std::string(entry.repository)};
  }
  for (const std::string_view prefix : {"https://", "huggingface.co/", "hf.co/"}) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  }
  const std::string_view repository = text.substr(0, text.find(':'));
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || repository.ends_with(".gguf") || !is_valid_part(repository.substr(0, slash)) ||
      !is_valid_part(repository.substr(slash + 1))) {
    return std::nullopt;
  }
  return ModelName{std::string(repository), std::string(text.substr(std::min(repository.size() + 1, text.size())))};
}

std::optional<std::string> assistant_repository(std::string_view repository) {
  const std::string name = upper_case(repository.substr(repository.find('/') + 1));
  const auto states = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  if (!states("GEMMA-4") && !states("GEMMA4")) return std::nullopt;
  for (const std::string_view size : {"E2B", "E4B", "12B", "26B-A4B", "31B"}) {
    if (!states(size.substr(0, 3))) continue;
    return fmt::format("google/gemma-4-{}-it{}-assistant", size, states("QAT") ? "-qat-q4_0-unquantized" : "");
  }
  return std::nullopt;
}

}  // namespace gemlet::hub
