#include "engine/prompt/adapter_names.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "checkpoint/limits.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

// The scales come from a config, which may be edited apart from the weights.
uint64_t salt_of(const Adapter& adapter) {
  ModelWatch alone;
  alone.add(ModelWatch::Part::adapters, adapter.file);
  std::string identity = alone.identity(ModelWatch::Part::adapters);
  for (const auto& [name, factors] : adapter.matrices) identity += fmt::format(" {}", factors.scale);
  return XXH3_64bits(identity.data(), identity.size()) >> 1 | uint64_t{1} << 62;
}

}  // namespace

AdapterNames::AdapterNames(const Options& options, Checkpoint& checkpoint) {
  if (options.named_loras.size() > limits::kAdapters) {
    fail(ErrorKind::usage, "a model takes up to {} adapters, not {}", limits::kAdapters, options.named_loras.size());
  }
  const auto open = [&](const std::filesystem::path& path) {
    const Adapter& adapter = checkpoint.adapters.emplace_back(open_adapter(path, checkpoint));
    watch_.add(ModelWatch::Part::adapters, adapter.file);
    checkpoint.chat_template = std::max(checkpoint.chat_template, adapter.chat_template);
    for (const auto& [name, factors] : adapter.matrices) {
      checkpoint.config.adapter_rank = std::max(checkpoint.config.adapter_rank, factors.rank());
    }
    return AdapterChoice{static_cast<int>(checkpoint.adapters.size()) - 1, salt_of(adapter)};
  };
  if (!options.lora.empty()) default_ = open(options.lora);
  for (const auto& [name, path] : options.named_loras) {
    if (name.empty()) fail(ErrorKind::usage, "the adapter {} has an empty name", path.string());
    named_[name] = open(path);
  }
}

AdapterChoice AdapterNames::choose(const std::optional<std::string>& name) const {
  if (!name) return default_;
  if (name->empty()) return {};
  if (!named_.contains(*name)) fail(ErrorKind::usage, "no adapter is named '{}'", printable(*name));
  return named_.at(*name);
}

Options with_own_adapter(const std::filesystem::path& model, Options options) {
  if (!is_adapter_folder(model)) return options;
  if (!options.lora.empty()) {
    fail(ErrorKind::usage, "{} is an adapter already, and adapters are not stacked; leave out --lora", model.string());
  }
  options.lora = model;
  return options;
}

}  // namespace gemlet
