#include "gemlet/error.h"

#include <algorithm>

namespace gemlet {
namespace {

// As the command line spells them, less the dashes.
constexpr std::string_view kOptionFlags[] = {
    "cache-dir",   "cache-size",   "chat-template", "context",    "cpu-layers",    "device",  "draft",
    "draft-depth", "expert-slots", "gpu-memory",    "image-size", "image-tokens",  "isa",     "kv",
    "lora",        "media",        "memory",        "parallel",   "prefill-chunk", "threads", "vision-model"};

// Any other word after a flag belongs to the sentence, as in "--kv takes 16".
constexpr std::string_view kOptionValues[] = {"FILE",   "auto",  "cpu", "cuda",  "gemma",
                                              "lookup", "mixed", "off", "plain", "vulkan"};

bool starts_word(std::string_view text, size_t at) { return at == 0 || text[at - 1] == ' ' || text[at - 1] == '('; }

// Up to a space or the end, less the sentence's punctuation.
std::string_view word_at(std::string_view text, size_t at) {
  const std::string_view word = text.substr(at, text.find_first_of(" \n", at) - at);
  return word.substr(0, word.find_last_not_of(",.;:)") + 1);
}

bool is_option_value(std::string_view word) {
  return (!word.empty() && word[0] >= '0' && word[0] <= '9') || std::ranges::count(kOptionValues, word) > 0;
}

// Where a quotation that opens at `at` closes, or `at` if none does. An apostrophe inside a word opens none.
size_t end_of_quotation(std::string_view text, size_t at) {
  if (!starts_word(text, at) || std::string_view("\"'`").find(text[at]) == std::string_view::npos) return at;
  const size_t close = text.find(text[at], at + 1);
  return close == std::string_view::npos ? at : close;
}

}  // namespace

std::string respell_options(std::string_view message, const OptionSpeller& spell) {
  std::string result;
  size_t copied = 0;
  for (size_t at = 0; at < message.size(); at = end_of_quotation(message, at) + 1) {
    if (!starts_word(message, at) || !message.substr(at).starts_with("--")) continue;
    std::string name(word_at(message, at + 2));
    if (std::ranges::count(kOptionFlags, name) == 0) continue;
    std::ranges::replace(name, '-', '_');

    const size_t end = at + 2 + name.size();
    std::string_view value = message.substr(end).starts_with(' ') ? word_at(message, end + 1) : "";
    if (!is_option_value(value)) value = {};
    result.append(message.substr(copied, at - copied)).append(spell(name, value));
    copied = value.empty() ? end : end + 1 + value.size();
  }
  return result.append(message.substr(copied));
}

std::vector<std::string> Error::options() const {
  std::vector<std::string> names;
  respell_options(what(), [&names](std::string_view name, std::string_view /*value*/) {
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
    return std::string();
  });
  return names;
}

}  // namespace gemlet
