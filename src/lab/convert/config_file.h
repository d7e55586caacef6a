#pragma once

#include "lab/convert/contents.h"

namespace gemlet {

// The config.json of a converted checkpoint, from that of its source. A split directory's holds the text model's
// settings alone, and names its files.
std::string converted_config(const Checkpoint& source, const Contents& contents, bool split);

inline const std::string kPinnedFile = "pinned.safetensors";
inline const std::string kExpertFolder = "bin";

}  // namespace gemlet
