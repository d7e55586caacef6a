#include "cli/misplaced.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>

#include "base/ascii.h"
#include "gemlet/model_store.h"
#include "os/wildcard.h"

namespace gemlet::cli {
namespace {

// A shell's <(COMMAND) is the name of a pipe.
bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) || std::filesystem::is_fifo(path, ignored);
}

// Of the characters of names and paths alone, so no sentence and no question.
bool is_one_name(std::string_view word) {
  return lower_case(word).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-:/~") == std::string::npos;
}

// The flag that takes a file of this name, or "".
std::string_view flag_for(const std::filesystem::path& name) {
  const std::string extension = lower_case(name.extension().string());
  const auto is_among = [&](std::initializer_list<std::string_view> list) {
    return std::ranges::count(list, extension) > 0;
  };
  if (is_among({".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif", ".pdf"})) {
    return "--image";
  }
  if (is_among({".wav", ".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac"})) return "--audio";
  if (is_among({".mp4", ".mov", ".mkv", ".webm", ".avi"})) return "--video";
  return "";
}

bool matches_any(const std::string& name, std::initializer_list<const char*> patterns) {
  return is_one_name(name) &&
         std::ranges::any_of(patterns, [&](const char* pattern) { return matches_wildcard(pattern, name); });
}

// Whether it is spelled as only a model's name is.
bool is_surely_a_model(const std::string& word) {
  const std::string name = lower_case(word);
  if (name.ends_with(".gguf") && (is_one_name(name) || is_file(word))) return true;
  const bool is_other_address = name.find("://") != std::string::npos && !name.starts_with("https://huggingface.co/");
  return !is_other_address && matches_any(name, {"gemma4:?*", "*/*gemma[0-9]*", "*/*gemma-[0-9]*", "*/embeddinggemma*",
                                                 "*/*-gguf", "*/*-gguf:*", "hf.co/*/*"});
}

}  // namespace

bool names_a_file(const std::string& word) { return word.find_first_of("./") != std::string::npos && is_file(word); }

std::optional<std::string> advice_if_file(const std::string& word, const GivenFlags& given) {
  const std::string path = word.substr(word.starts_with('@') ? 1 : 0);  // As curl takes a file.
  const auto is_bare = [](const std::filesystem::path& name) { return !name.has_extension(); };
  const bool exists = names_a_file(path) || (std::ranges::any_of(given.media, is_bare) && is_file(path));
  const bool is_mistyped = !given.media.empty() && is_one_name(path);
  if (const std::string_view flag = flag_for(path); !flag.empty() && (exists || is_mistyped)) {
    return fmt::format("'{0}' is the name of a file; to show it to the model, give it a flag of its own: {1} {0}", path,
                       flag);
  }
  if (!exists) return std::nullopt;
  return fmt::format(
      "'{0}' is the name of a file; give its text on stdin with < {0}, or media with --image, --audio "
      "or --video",
      path);
}

std::optional<std::string> advice_if_model(const std::string& word, const GivenFlags& given) {
  const auto advice = [&] { return fmt::format("'{0}' is the name of a model; choose it with -m {0}", word); };
  if (is_surely_a_model(word)) return advice();
  if (given.model) return std::nullopt;  // A bare word such as "demo", "12b" or "gemma3" is then the text.

  const std::string name = lower_case(word);
  if (word == "demo" || name == "gemma4" || std::ranges::count(kShortNames, name, &ShortName::name) > 0 ||
      (is_file(word + "/config.json") && is_file(word + "/tokenizer.json"))) {
    return advice();
  }
  if (!matches_any(name, {"gemma[0-9]*", "gemma-[0-9]*", "gemma:?*", "embeddinggemma[-:]?*", "llama[0-9]*:?*",
                          "qwen[0-9]*:?*"})) {
    return std::nullopt;
  }
  return fmt::format("'{}' is another program's name for a model; choose one with -m, out of {}", word,
                     list_short_names());
}

}  // namespace gemlet::cli
