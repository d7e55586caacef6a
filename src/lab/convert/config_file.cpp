#include "lab/convert/config_file.h"

#include <nlohmann/json.hpp>

#include "base/encoding/text_decoder.h"
#include "checkpoint/limits.h"
#include "os/file.h"

namespace gemlet {
namespace {

using Json = nlohmann::json;

Json describe(const WeightFormat& format) { return {{"group_size", format.group}, {"bits", format.bits}}; }

// What `quantization` says of one module.
Json declared_format(const Json& quantization, const std::string& path) {
  if (!quantization.is_object()) return true;
  if (const auto own = quantization.find(path); own != quantization.end() && own->is_object()) return *own;
  Json format{{"group_size", quantization.value("group_size", Json(64))},
              {"bits", quantization.value("bits", Json(4))}};
  if (const Json mode = quantization.value("mode", Json("affine")); mode != "affine") format["mode"] = mode;
  return format;
}

// The format that most bytes have is the default, and any module in another has an entry. Null if nothing is quantised.
Json describe_quantization(const Contents& contents, const Json& of_source) {
  std::map<std::string, Json> formats;
  std::map<Json, uint64_t> bytes_by_format;
  for (const TextModule& module : contents.modules) {
    if (module.format.encoding != Encoding::affine) continue;
    formats[module.mlx_path(contents.text_prefix)] = describe(module.format);
    bytes_by_format[describe(module.format)] += module.bytes();
  }
  if (formats.empty()) return of_source.contains("quant_method") ? Json() : of_source;
  for (const Extra& extra : contents.extras) {
    const std::string& name = extra.array.name;
    const std::string path = name.substr(0, name.rfind('.'));
    if (name.ends_with(".scales")) formats[path] = declared_format(of_source, path);
  }

  const Json usual = std::ranges::max_element(bytes_by_format, {}, [](auto& entry) { return entry.second; })->first;
  Json quantization = usual;
  quantization["mode"] = "affine";
  for (const auto& [path, format] : formats) {
    if (format != usual) quantization[path] = format;
  }
  return quantization;
}

}  // namespace

std::string converted_config(const Checkpoint& source, const Contents& contents, bool split) {
  Json config = Json::parse(read_text_file(source.path / "config.json", limits::kJsonBytes));
  const Json quantization =
      describe_quantization(contents, config.value("quantization", config.value("quantization_config", Json())));
  const bool is_flat = !config.value("text_config", Json()).is_object();
  if (!is_flat) config["text_config"].erase("quantization_config");
  const auto state_tie = [&](Json& section) {
    if (contents.has_own_head() || section.contains("tie_word_embeddings")) {
      section["tie_word_embeddings"] = !contents.has_own_head();
    }
  };
  if (!source.config.embeds()) state_tie(config);
  if (!source.config.embeds() && !is_flat) state_tie(config["text_config"]);
  if (is_flat && config["model_type"] == "gemma4") config["model_type"] = "gemma4_text";
  if (split && !is_flat) {
    Json text = config["text_config"];
    text.emplace("model_type", "gemma4_text");
    for (const char* key : {"eos_token_id", "use_value_norm"}) {
      if (config.contains(key)) text[key] = config[key];
    }
    config = text;
  }

  for (const char* key : {"quantization", "quantization_config", "streaming"}) config.erase(key);
  if (!quantization.is_null()) config["quantization"] = quantization;
  if (!quantization.is_null() && !split) config["quantization_config"] = quantization;
  if (split) config["streaming"] = {{"pinned_file", kPinnedFile}, {"expert_dir", kExpertFolder}};
  return config.dump(2) + "\n";
}

}  // namespace gemlet
