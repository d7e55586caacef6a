#pragma once

#include <map>

#include "checkpoint/checkpoint.h"
#include "engine/model_watch.h"
#include "engine/prompt/adapter_choice.h"
#include "gemlet/options.h"

namespace gemlet {

// The adapters that the options name, as requests choose them.
class AdapterNames {
 public:
  // Opens them, and adds them to the checkpoint.
  AdapterNames(const Options& options, Checkpoint& checkpoint);

  // Throws if a file has been written to. That matters only until the factors are loaded, as they are copied.
  void check_files() const { watch_.check(); }

  // For Request::lora.
  AdapterChoice choose(const std::optional<std::string>& name = std::nullopt) const;

 private:
  ModelWatch watch_;
  AdapterChoice default_;
  std::map<std::string, AdapterChoice> named_;
};

// `options`, and if `model` is an adapter's folder, that as their `lora`.
Options with_own_adapter(const std::filesystem::path& model, Options options);

}  // namespace gemlet
