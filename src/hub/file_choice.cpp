#include "hub/file_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <optional>

#include "base/ascii.h"

namespace gemlet::hub {
namespace {

constexpr std::string_view kFirstPart = "-00001-of-";
constexpr size_t kPartDigits = 5;
constexpr std::array<std::string_view, 7> kDefaultQuants{"Q4_0",   "Q4_K_M", "Q4_K_S", "UD-Q4_K_XL",
                                                         "IQ4_NL", "IQ4_XS", "Q8_0"};
constexpr std::string_view kShardIndex = "model.safetensors.index.json";

// What goes with safetensors, where it exists. The last five are sentence-transformers' files.
constexpr std::array kSettingsFiles{
    "generation_config.json",    "tokenizer_config.json", "chat_template.jinja",
    "chat_template.json",        "kv_config.json",        "config_sentence_transformers.json",
    "sentence_bert_config.json", "modules.json",          "1_Pooling/config.json",
    "2_Normalize/config.json"};
constexpr std::array kTowerFiles{"processor_config.json",          "preprocessor_config.json",
                                 "video_preprocessor_config.json", "optiq_vision.safetensors",
                                 "optiq/optiq_vision.safetensors", "vision.safetensors"};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// All the parts of the file that starts with `first`. Empty if one is missing, or if `first` is a later part.
std::vector<std::string> parts_of(const std::string& first, const std::set<std::string>& files) {
  const std::string stem = first.substr(0, first.rfind('.'));
  const size_t suffix_size = kFirstPart.size() + kPartDigits;
  if (stem.size() < suffix_size) return {first};
  const size_t suffix = stem.size() - suffix_size;
  const std::string count = stem.substr(stem.size() - kPartDigits);
  if (!stem.ends_with("-of-" + count) || count.find_first_not_of("0123456789") != std::string::npos) return {first};
  if (stem.compare(suffix, kFirstPart.size(), kFirstPart) != 0) return {};

  std::vector<std::string> parts;
  for (int part = 1; part <= std::stoi(count); ++part) {
    parts.push_back(fmt::format("{}-{:05}-of-{}{}", stem.substr(0, suffix), part, count, first.substr(stem.size())));
    if (!files.contains(parts.back())) return {};
  }
  return parts;
}

bool names_any(std::string_view path, std::initializer_list<std::string_view> words) {
  const std::string name = fmt::format("/{}", upper_case(path));
  return std::ranges::any_of(words, [&](std::string_view word) { return contains(name, word); });
}

// A drafter is "mtp-gemma-4...", "MTP/gemma-4..." or "...-assistant-Q8_0"; "-MTP-" inside a name can be a whole model.
bool is_drafter(std::string_view path) { return names_any(path, {"/MTP-", "/MTP/", "-MTP.", "ASSISTANT", "DRAFT"}); }

// A model or its drafter: not a projector, an importance matrix or a drafter of another design.
bool is_runnable_gguf(std::string_view path) {
  return path.ends_with(".gguf") && !names_any(path, {"MMPROJ", "DFLASH", "EAGLE3", "/IMATRIX", "IMATRIX.GGUF"});
}

bool is_weights_file(std::string_view path) {
  return path.starts_with("model") && path.ends_with(".safetensors") && !contains(path, "/");
}

bool starts_with_quant(std::string_view text) {
  return std::ranges::any_of(std::array{"UD-Q", "UD-IQ", "Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"},
                             [&](std::string_view prefix) {
                               return text.size() > prefix.size() && text.starts_with(prefix) &&
                                      std::isdigit(static_cast<unsigned char>(text[prefix.size()])) != 0;
                             });
}

// The last word of the name that reads as a type: "Q4_0" in "gemma-4-E2B_q4_0-it.gguf". Empty if there is none.
std::string quant_in(std::string_view path) {
  const std::string name = upper_case(path);
  std::string quant;
  for (size_t start = 0; start < name.size();) {
    size_t end = name.find_first_of("-_./", start);
    if (starts_with_quant(std::string_view(name).substr(start))) {
      end = name.find_first_of("-./", name.find_first_of("0123456789", start));
      quant = name.substr(start, end - start);
    }
    start = std::min(end, name.size()) + 1;
  }
  return quant;
}

std::optional<Variant> find_safetensors(const std::set<std::string>& files) {
  if (!files.contains("config.json") || !files.contains("tokenizer.json")) return std::nullopt;
  Variant variant{.files = {"config.json", "tokenizer.json"}};
  for (const char* name : kSettingsFiles) {
    if (files.contains(name)) variant.files.emplace_back(name);
  }
  for (const char* name : kTowerFiles) {
    if (files.contains(name)) variant.towers.emplace_back(name);
  }
  const std::string index(kShardIndex);
  for (const std::string& name : files) {
    const bool sharded = contains(name, kFirstPart) && files.contains(index);
    if (!is_weights_file(name) || !(sharded || name == "model.safetensors")) continue;
    const std::vector<std::string> parts = parts_of(name, files);
    if (parts.empty()) continue;
    if (files.contains(index)) variant.files.push_back(index);
    variant.files.insert(variant.files.end(), parts.begin(), parts.end());
    return variant;
  }
  return std::nullopt;
}

// One projector serves every quant. Towers are trained in bf16, so that type loses nothing.
std::vector<std::string> choose_projector(const std::set<std::string>& files) {
  for (const std::string_view type : {"BF16", "F16", "Q8_0", ""}) {
    for (const std::string& name : files) {
      if (name.ends_with(".gguf") && contains(upper_case(name), "MMPROJ") && (type.empty() || quant_in(name) == type)) {
        return {name};
      }
    }
  }
  return {};
}

const Variant* find_quant(std::span<const Variant> variants, std::string_view quant) {
  const std::string wanted = upper_case(quant);
  for (const std::string& name : {wanted, "UD-" + wanted}) {
    for (const Variant& variant : variants) {
      if (upper_case(variant.quant) == name || upper_case(variant.entry) == name) return &variant;
    }
  }
  // A pasted address may be that of a later part, and a typed name may lack its folder.
  const auto is_named = [&](const std::string& file) { return upper_case("/" + file).ends_with("/" + wanted); };
  for (const Variant& variant : variants) {
    if (!variant.entry.empty() && std::ranges::any_of(variant.files, is_named)) return &variant;
  }
  return nullptr;
}

}  // namespace

std::vector<std::string> Variant::files_with_towers() const {
  std::vector<std::string> all = files;
  all.insert(all.end(), towers.begin(), towers.end());
  return all;
}

std::vector<Variant> find_variants(const std::set<std::string>& files) {
  std::vector<Variant> variants;
  if (std::optional<Variant> safetensors = find_safetensors(files)) variants.push_back(std::move(*safetensors));

  std::vector<std::string> names(files.begin(), files.end());
  std::ranges::stable_sort(names, {}, &std::string::size);  // Of two files of one type, the plainer name gets the type.
  const std::vector<std::string> projector = choose_projector(files);
  std::set<std::string> taken{""};
  for (const std::string& name : names) {
    if (!is_runnable_gguf(name) || is_drafter(name)) continue;
    std::vector<std::string> parts = parts_of(name, files);
    if (parts.empty()) continue;
    const std::string quant = quant_in(name);
    variants.push_back({taken.insert(quant).second ? quant : name, name, std::move(parts), projector});
  }
  std::ranges::sort(variants, {}, &Variant::quant);
  return variants;
}

const Variant* choose_variant(std::span<const Variant> variants, std::string_view quant) {
  if (const Variant* named = find_quant(variants, quant)) return named;
  if (!quant.empty()) return nullptr;
  if (variants.size() == 1) return variants.data();
  for (const std::string_view usual : kDefaultQuants) {
    if (const Variant* variant = find_quant(variants, usual)) return variant;
  }
  return nullptr;
}

std::vector<Variant> find_drafters(const std::set<std::string>& files) {
  std::vector<Variant> drafters;
  for (const std::string& name : files) {
    if (is_runnable_gguf(name) && is_drafter(name) && parts_of(name, files).size() == 1) {
      drafters.push_back({name, name, {name}});
    }
  }
  return drafters;
}

const Variant* choose_drafter(std::span<const Variant> drafters, std::string_view quant) {
  const auto of_type = [&](std::string_view type) -> const Variant* {
    const auto found =
        std::ranges::find(drafters, type, [](const Variant& drafter) { return quant_in(drafter.entry); });
    return found == drafters.end() ? nullptr : &*found;
  };
  if (!quant.empty()) {
    const Variant* named = find_quant(drafters, quant);
    return named != nullptr ? named : of_type(upper_case(quant));
  }
  for (const std::string_view usual : kDefaultQuants) {
    if (const Variant* drafter = of_type(usual)) return drafter;
  }
  return drafters.empty() ? nullptr : drafters.data();
}

std::vector<std::string> fetchable_files(const std::set<std::string>& files) {
  std::vector<std::string> found = choose_projector(files);
  for (const std::string& name : files) {
    const bool is_named = name == "config.json" || name == "tokenizer.json" || name == kShardIndex ||
                          std::ranges::count(kSettingsFiles, name) + std::ranges::count(kTowerFiles, name) > 0;
    if (is_named || is_weights_file(name) || is_runnable_gguf(name)) found.push_back(name);
  }
  return found;
}

}  // namespace gemlet::hub
