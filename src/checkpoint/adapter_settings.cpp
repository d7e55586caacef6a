#include "checkpoint/adapter_settings.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

constexpr double kLargestAlpha = 1e9;

void refuse_unless(const Metadata& config, std::string_view key, std::initializer_list<std::string_view> values) {
  if (!config.has(key) || std::ranges::any_of(values, [&](auto value) { return config.equals(key, value); })) return;
  refuse(config.file(), "its {} asks for more than plain LoRA; merge this adapter into its model instead", key);
}

// PEFT takes each key of `alpha_pattern` as a regular expression for the end of a module's name. Those that people
// write are names, perhaps anchored or with their dots escaped.
double alpha_of(const Metadata& config, const std::string& module) {
  constexpr std::string_view kWrapper = "base_model.model.";
  const std::string name = module.starts_with(kWrapper) ? module.substr(kWrapper.size()) : module;
  const Metadata patterns = config.section("alpha_pattern");
  std::optional<double> alpha;
  for (const std::string& key : patterns.keys()) {
    std::string ending = key.substr(key.starts_with('^') ? 1 : 0);
    for (size_t at = 0; (at = ending.find("\\.")) != std::string::npos;) ending.erase(at, 1);
    if (ending.find_first_of("\\^$*+?()[]{}|") != std::string::npos) {
      refuse(config.file(), "alpha_pattern has the regular expression {}; write the modules' names in its place",
             printable(key));
    }
    if (name != ending && (key.starts_with('^') || !name.ends_with("." + ending))) continue;
    const double own = patterns.number(key, -kLargestAlpha, kLargestAlpha);
    if (alpha.value_or(own) != own) {
      refuse(config.file(), "alpha_pattern gives {} two values; keep only the key that comes first", printable(name));
    }
    alpha = own;
  }
  return alpha ? *alpha : config.number("lora_alpha", -kLargestAlpha, kLargestAlpha, 8);
}

}  // namespace

AdapterLayout read_peft_layout(const Metadata& config) {
  refuse_unless(config, "peft_type", {R"("LORA")"});
  refuse_unless(config, "bias", {R"("none")"});
  for (const char* key : {"use_dora", "lora_bias", "use_qalora", "use_bdlora", "alora_invocation_tokens",
                          "layer_replication", "arrow_config", "kasa_config"}) {
    refuse_unless(config, key, {"false", "[]"});
  }
  // The other ways to start, such as PiSSA, take their first factors out of the model's own weights.
  refuse_unless(config, "init_lora_weights",
                {"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")", R"("nora")"});
  return {".lora_A.weight", ".lora_B.weight", /*transposed=*/false, [config](const std::string& module, int rank) {
            return alpha_of(config, module) / (config.flag("use_rslora", false) ? std::sqrt(rank) : rank);
          }};
}

AdapterLayout read_mlx_layout(const Metadata& config) {
  refuse_unless(config, "fine_tune_type", {R"("lora")"});
  const double scale = config.section("lora_parameters").number("scale", -kLargestAlpha, kLargestAlpha);
  return {".lora_a", ".lora_b", /*transposed=*/true, [scale](const std::string&, int) { return scale; }};
}

AdapterLayout read_gguf_layout(const Metadata& keys) {
  if (keys.text("general.type", "model") != "adapter") {
    refuse(keys.file(), "this GGUF is not an adapter; a model goes after -m");
  }
  keys.allow_only("general.architecture", {R"("gemma4")"});
  refuse_unless(keys, "adapter.type", {R"("lora")"});
  refuse_unless(keys, "adapter.alora.invocation_tokens", {"[]"});
  const double alpha = keys.number("adapter.lora.alpha", -kLargestAlpha, kLargestAlpha, 0);
  return {".weight.lora_a", ".weight.lora_b", /*transposed=*/false,
          [alpha](const std::string&, int rank) { return alpha == 0 ? 1 : alpha / rank; }};
}

}  // namespace gemlet
