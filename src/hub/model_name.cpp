#include "hub/model_name.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "base/ascii.h"
#include "base/fail.h"
#include "hub/ascii.h"

namespace gemlet::hub {
namespace {

// The hub's rule for the name of an owner or a repository. "--" would be ambiguous in the cache.
bool is_valid_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool remove_prefix(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  const auto* prefix = std::ranges::find_if(prefixes, [&](std::string_view start) { return text.starts_with(start); });
  if (prefix != prefixes.end()) text.remove_prefix(prefix->size());
  return prefix != prefixes.end();
}

// "owner/name" or "owner/name:quant"
std::optional<ModelName> parse_repository(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find(':'));
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || repository.ends_with(".gguf") || !is_valid_part(repository.substr(0, slash)) ||
      !is_valid_part(repository.substr(slash + 1))) {
    return std::nullopt;
  }
  return ModelName{std::string(repository), std::string(text.substr(std::min(repository.size() + 1, text.size())))};
}

// What follows the hub's host: "owner/name", and perhaps "/blob/main/FILE", "/tree/main/FOLDER" or a query.
std::optional<ModelName> parse_page(std::string_view page) {
  std::string_view path = page.substr(0, page.find_first_of("?#"));
  while (path.ends_with('/')) path.remove_suffix(1);
  const size_t end = path.find_first_of("/:", path.find('/') + 1);
  if (end != std::string_view::npos && path[end] == ':') return parse_repository(path);
  std::optional<ModelName> name = parse_repository(path.substr(0, end));
  if (!name) return name;

  std::string_view file = path.substr(name->repository.size());
  const bool is_folder = remove_prefix(file, {"/tree/"});
  if (is_folder || remove_prefix(file, {"/blob/", "/resolve/", "/raw/"})) {
    const std::string_view revision = file.substr(0, file.find('/'));
    if (revision != "main") {
      fail(ErrorKind::usage,
           "gemlet downloads only the main branch; fetch that revision with `hf download {} --revision {}`, and give "
           "the path that it prints",
           name->repository, percent_decode(revision));
    }
    file.remove_prefix(std::min(revision.size() + 1, file.size()));
  } else {
    remove_prefix(file, {"/"});
  }
  constexpr std::string_view kShownFile = "?show_file_info=";  // As after a click on a quant.
  if (const size_t shown = page.find(kShownFile); shown != std::string_view::npos) {
    file = page.substr(shown + kShownFile.size());
    file = file.substr(0, file.find_first_of("&#"));
  }
  if (is_folder || file.ends_with(".gguf")) name->quant = percent_decode(file);  // Folders are named for their quants.
  return name;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  for (const ShortName& entry : kShortNames) {
    if (upper_case(text) == upper_case(entry.name)) return ModelName{std::string(entry.repository)};
  }
  std::string_view page = text;
  remove_prefix(page, {"https://", "http://"});
  const bool is_address = remove_prefix(page, {"huggingface.co/", "www.huggingface.co/", "hf.co/", "hf://"});
  return is_address ? parse_page(page) : parse_repository(text);
}

std::optional<ModelName> parse_model_name_or_tag(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "gemma4" || name == "gemma4:latest") return parse_model_name("e4b");
  std::string_view tag = name;
  if (!remove_prefix(tag, {"gemma4:"})) return parse_model_name(text);
  const auto* size = std::ranges::find(kShortNames, tag.substr(0, tag.find('-')), &ShortName::name);
  return size == kShortNames.end() ? std::nullopt : parse_model_name(size->name);
}

ModelName require_model_name(const std::string& text) {
  const std::optional<ModelName> name = parse_model_name(text);
  if (!name) {
    fail(ErrorKind::usage, "'{}' is not a model of the hub; give owner/repo, owner/repo:quant or one of {}", text,
         list_short_names());
  }
  return *name;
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
