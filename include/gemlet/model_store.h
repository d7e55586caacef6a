// The models on this machine: those in the Hugging Face cache, which gemlet shares with other programs, and those that
// Ollama and LM Studio keep. Each call reads the variables that huggingface_hub reads, such as HF_HOME and HF_TOKEN.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "gemlet/locate.h"

namespace gemlet {

struct ShortName {
  std::string_view name;
  std::string_view repository;
};

// Google's ungated 4-bit files, from quantisation-aware training, and its embedding model. The first is the default.
inline constexpr std::array<ShortName, 6> kShortNames{{
    {"e2b", "google/gemma-4-E2B-it-qat-q4_0-gguf"},
    {"e4b", "google/gemma-4-E4B-it-qat-q4_0-gguf"},
    {"12b", "google/gemma-4-12B-it-qat-q4_0-gguf"},
    {"26b", "google/gemma-4-26B-A4B-it-qat-q4_0-gguf"},  // 1.47 GiB of it lies outside the experts.
    {"31b", "google/gemma-4-31B-it-qat-q4_0-gguf"},
    {"embeddinggemma", "google/embeddinggemma-2"},
}};

// "e2b, e4b, ...", for messages.
inline std::string list_short_names() {
  std::string list;
  for (const ShortName& entry : kShortNames) list.append(list.empty() ? "" : ", ").append(entry.name);
  return list;
}

// Whether a name stands for the toy model, which comes with gemlet and is in no store.
bool is_demo(std::string_view model);

// The Hugging Face cache. It need not exist yet.
std::filesystem::path model_cache_folder();

struct StoredModel {
  std::string name;            // As `locate` takes it.
  std::string short_name;      // Empty if it has none.
  std::filesystem::path path;  // Empty for an unfinished download.
  uint64_t bytes = 0;
  std::string store;  // "Ollama" or "LM Studio". Empty for the Hugging Face cache.
};

// What the cache holds in GGUF or safetensors, whichever program put it there, and then Gemma 4 in the other stores.
std::vector<StoredModel> list_models();

// As `locate`, with no download: a model that is not on this machine is a `network` error.
std::filesystem::path locate_offline(const std::string& model);

// Brings the cache's copy of a model and its towers, or of a drafter, up to date with the hub, and returns its folder
// or GGUF file. Without `force`, one that gemlet cannot run is refused from its config or header.
std::filesystem::path pull_model(const std::string& model, const Download& download = {}, bool force = false);

// Likewise for the assistant that drafts for `model`.
std::filesystem::path pull_assistant(const std::string& model, const Download& download = {});

struct Removal {
  uint64_t freed_bytes = 0;
  size_t kept_files = 0;  // That other programs fetched. Not counted when one quant is removed.
};

// Deletes one quant from the cache if `model` names one. Otherwise it deletes those files of the repository that gemlet
// would fetch, or with `everything`, all of them. The other stores are never changed.
Removal remove_model(const std::string& model, bool everything = false);

}  // namespace gemlet
