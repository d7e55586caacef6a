// Hugging Face's config.json and generation_config.json, which MLX and split directories use too.
#pragma once

#include "checkpoint/config.h"
#include "checkpoint/metadata.h"

namespace gemlet {

// `root` is a whole config.json, with the text model's keys under text_config or at the top.
Config read_config_json(const Metadata& root);

// From the generation_config.json beside `root`, and failing that from `root` itself.
GenerationDefaults read_generation_json(const Metadata& root, const Config& config);

}  // namespace gemlet
