#include "cli/lora_flag.h"

#include <utility>

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

void add_named(const std::string& name, const fs::path& path, Options& options) {
  if (options.named_loras.emplace(name, fs::absolute(path)).second) return;
  fail(ErrorKind::usage, "two adapters are named '{}'; give one another name with --lora NAME=PATH", name);
}

}  // namespace

void add_lora(Flags& flags, Options& options, Loras loras) {
  const auto take = [&options, loras](const std::string& given) {
    std::error_code ignored;
    const size_t equals = loras == Loras::several && !fs::exists(given, ignored) ? given.find('=') : std::string::npos;
    const bool is_named = equals != std::string::npos;
    const fs::path path = is_named ? given.substr(equals + 1) : given;
    if (path.empty()) fail(ErrorKind::usage, "--lora takes an adapter's folder or .gguf file");
    if (!is_named && options.lora.empty() && options.named_loras.empty()) {
      options.lora = fs::absolute(path);
      return;
    }
    if (loras == Loras::one) fail(ErrorKind::usage, "adapters are not stacked; give --lora once");
    if (const fs::path first = std::exchange(options.lora, {}); !first.empty()) {
      add_named(adapter_name(first), first, options);
    }
    add_named(is_named ? given.substr(0, equals) : adapter_name(path), path, options);
  };
  if (loras == Loras::one) return flags.repeated("--lora", "PATH", "A LoRA adapter: a folder or a .gguf file", take);
  flags.repeated("--lora", "[NAME=]PATH", "A LoRA adapter, for requests with that model name; may be repeated", take);
}

std::string adapter_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  const fs::path last = (whole.has_filename() ? whole : whole.parent_path()).filename();
  return (last.extension() == ".gguf" ? last.stem() : last).string();
}

}  // namespace gemlet::cli
