#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gemlet/model_store.h"

namespace gemlet::hub {

struct ModelName {
  std::string repository;  // "owner/name"
  std::string quant;       // Such as "Q4_K_M", or the name of a GGUF file; empty for the default.

  bool operator==(const ModelName&) const = default;
  std::string text() const { return quant.empty() ? repository : repository + ":" + quant; }
};

// Reads a short name, "owner/name" or "owner/name:quant", or the address of a repository or of one of its files on the
// hub. An address on another branch than main is an error.
std::optional<ModelName> parse_model_name(std::string_view text);

// The same, or for one of Ollama's names such as "gemma4:e4b", the short name of that size.
std::optional<ModelName> parse_model_name_or_tag(std::string_view text);

// As parse_model_name, or a usage error.
ModelName require_model_name(const std::string& text);

// The repository of Google's assistant for the size, and the kind of training, that the name of a model's repository
// states. Nothing if it states no size.
std::optional<std::string> assistant_repository(std::string_view repository);

}  // namespace gemlet::hub
