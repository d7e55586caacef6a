// Judging a model by the first bytes of its files, before the rest is downloaded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/numbers.h"

namespace gemlet {

// Enough for a header. That of a GGUF holds the vocabulary, which takes 15 MiB in Gemma 4.
constexpr uint64_t kPreviewBytes = 32 * kMiB;

// Refuses what `open_checkpoint` would for its architecture, settings or tensor types. `start` holds the beginning of
// the model's config.json, GGUF or safetensors file called `name`; a header that cannot be read from it passes. A
// drafter passes too, and with `drafter` nothing else does.
void check_preview(const std::filesystem::path& start, std::string_view name, bool drafter);

// Whether a model's folder or GGUF file is that of a drafter.
bool holds_drafter(const std::filesystem::path& model);

// Whether it says that it is a Gemma 4. One that cannot be read does not.
bool holds_gemma_4(const std::filesystem::path& model);

}  // namespace gemlet
