// --lora [NAME=]PATH
#pragma once

#include <string>

#include "cli/flags.h"
#include "gemlet/options.h"

namespace gemlet::cli {

enum class Loras { one, several };

// One adapter without a name becomes Options::lora. Where there may be `several`, any others go by their names, or by
// those of their files.
void add_lora(Flags& flags, Options& options, Loras loras);

// The last part of a path, without ".gguf".
std::string adapter_name(const std::filesystem::path& path);

}  // namespace gemlet::cli
