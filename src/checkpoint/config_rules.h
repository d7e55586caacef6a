// The rules of a config that do not depend on how a container spells it.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/metadata.h"

namespace gemlet {

// Refuses a model that is not a Gemma 4, saying what it is instead.
[[noreturn]] void refuse_architecture(const std::filesystem::path& file, std::string_view name);

// Turns a config that was read like Gemma 4's into EmbeddingGemma 2's, whose files give a window as the distance that a
// query sees to either side.
void make_embedding_model(const std::filesystem::path& file, Config& config, int embedding_size);

// Gives each layer its donor, the last `borrowers` having none of their own, and checks the layers against each other.
void link_layers(const std::filesystem::path& file, Config& config, int borrowers);

// The keys under which a container gives the sampling defaults.
struct SamplingKeys {
  std::string_view temperature, top_k, top_p, min_p, repeat_penalty;
};

// Overwrites those defaults that `settings` has.
void read_sampling(const Metadata& settings, const SamplingKeys& keys, GenerationDefaults& defaults);

// One id or a list of them. Ids outside the vocabulary are left out, as the model cannot produce them anyway.
std::vector<int32_t> read_token_ids(const Metadata& settings, std::string_view key, const Config& config);

inline float read_rope_base(const Metadata& settings, std::string_view key, std::optional<double> fallback = {}) {
  return static_cast<float>(settings.number(key, 1, 1e12, fallback));
}

inline float read_epsilon(const Metadata& settings, std::string_view key) {
  return static_cast<float>(settings.number(key, 1e-20, 1, Config().rms_epsilon));
}

inline float read_logit_cap(const Metadata& settings, std::string_view key) {
  return settings.number(key, 0, 1e6, 0) == 0 ? 0 : static_cast<float>(settings.number(key, 1e-3, 1e6));
}

}  // namespace gemlet
