// Which of a repository's files make up a model. The same rules serve the hub's listing and a cached snapshot.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gemlet::hub {

// One way to run a repository: its safetensors, or one of its GGUF files.
struct Variant {
  std::string quant;  // What selects it after a colon: "Q4_K_M", or failing that its file name. Empty for safetensors.
  std::string entry;  // The file to open, relative to the snapshot; empty for the folder itself.
  std::vector<std::string> files;
  std::vector<std::string> towers;  // Further files that let it see and hear. Variants may share them.

  std::vector<std::string> files_with_towers() const;
};

// The models whose files are all among `files`. Projectors, drafters and importance matrices are not models.
std::vector<Variant> find_variants(const std::set<std::string>& files);

// The variant that `quant` names, or null. With no quant: safetensors, or else the only GGUF, or else a usual
// 4-bit one, or else Q8_0.
const Variant* choose_variant(std::span<const Variant> variants, std::string_view quant);

// The drafters that are GGUF files named as such, each with its file's name for a quant.
std::vector<Variant> find_drafters(const std::set<std::string>& files);

// The drafter that `quant` names by file or by type, or null. With no quant: a usual type, or else the first.
const Variant* choose_drafter(std::span<const Variant> drafters, std::string_view quant);

// Those of `files` that a download of some model or drafter would bring, though it be unfinished.
std::vector<std::string> fetchable_files(const std::set<std::string>& files);

}  // namespace gemlet::hub
