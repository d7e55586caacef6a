// Models by name, as on the command line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "gemlet/options.h"

namespace gemlet {

// How a download reports, and learns that it is no longer wanted. Any member may be left unset.
struct Download {
  std::function<void(const std::string&)> on_note;
  std::function<void(const std::string& file, uint64_t done, uint64_t total)> on_progress;  // In bytes.
  StopCheck should_stop;
};

// The folder or GGUF file for a path, "owner/repo[:quant]", an address on huggingface.co, a short name such as "e2b",
// or "demo", which is a toy. What the Hugging Face cache lacks is downloaded, unless its config or header shows that
// gemlet cannot run it. For the folder of a LoRA adapter, so is the model that it names.
std::filesystem::path locate(const std::string& model, const Download& download = {});

// For the folder of an adapter, the model that it names, without the network. For any other, that path.
std::filesystem::path locate_base(const std::filesystem::path& model);

// `options`, with the assistant that `draft` names located in the same way. For "auto" that is the model's own, if the
// cache has it.
Options with_assistant(const std::string& model, Options options, const Download& download = {});

}  // namespace gemlet
