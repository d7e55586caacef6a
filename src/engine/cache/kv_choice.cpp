#include "engine/cache/kv_choice.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "backend/kv_layout.h"
#include "base/encoding/text_decoder.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

// The bits of each layer.
using Table = std::vector<int>;

constexpr uint64_t kMaxFileBytes = kMiB;

// OptiQ measured how much each layer minds rounding, and gave 8 bits to these and 4 to the rest.
struct PublishedTable {
  std::string_view model;
  int layers;
  int hidden_size;
  std::vector<int> with_8_bits;
};

std::vector<PublishedTable> published_tables() {
  return {{"E4B", 42, 2560, {3, 4, 9, 10, 11, 14}},
          {"12B", 48, 3840, {3, 6, 7, 8, 10, 12}},
          {"26B-A4B", 30, 2816, {0, 3, 4, 5, 8, 9, 11, 12}}};
}

template <class... Args>
[[noreturn]] void refuse_table(const std::filesystem::path& path, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::usage, "{}: {}", path.string(), fmt::format(format, std::forward<Args>(args)...));
}

nlohmann::json read_entries(const std::filesystem::path& path) {
  constexpr std::string_view kForm =
      R"(a kv_config.json is a JSON list such as [{"layer_idx": 0, "bits": 8, "group_size": 64}])";
  nlohmann::json entries;
  try {
    entries = nlohmann::json::parse(read_text_file(path, kMaxFileBytes));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception.NAME] reason"
    refuse_table(path, "its JSON is not valid ({}); {}", printable(reason.substr(reason.find(' ') + 1)), kForm);
  }
  if (!entries.is_array() || entries.empty()) refuse_table(path, "{}", kForm);
  return entries;
}

// The layers that the file leaves out keep 16 bits.
Table read_table(const std::filesystem::path& path, const Config& config) {
  Table table(config.layers.size(), 0);
  int index = 0;
  for (const nlohmann::json& entry : read_entries(path)) {
    ++index;
    const auto integer = [&](const char* key) {
      const auto found = entry.find(key);
      const double number = found != entry.end() && found->is_number() ? found->get<double>() : NAN;
      if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int>::max()) {  // 8.0 will do.
        refuse_table(path, "entry {} needs a whole number as \"{}\"", index, key);
      }
      return static_cast<int64_t>(number);
    };
    const int64_t layer = integer("layer_idx");
    const int64_t bits = integer("bits");
    if (layer < 0 || layer >= config.layer_count()) {
      refuse_table(path, "it names layer {}, but the model's layers are 0 to {}; use the file made for this model",
                   layer, config.layer_count() - 1);
    }
    if (table[layer] != 0) refuse_table(path, "it names layer {} twice; keep one entry", layer);
    if (bits != 16 && bits != 8 && bits != 4) refuse_table(path, "layer {} has {} bits; use 16, 8 or 4", layer, bits);
    if (bits != 16 && entry.contains("group_size") && integer("group_size") != kKvGroup) {
      refuse_table(path, "layer {} has groups of {}; use {}", layer, integer("group_size"), kKvGroup);
    }
    table[layer] = static_cast<int>(bits);
  }
  std::ranges::replace(table, 0, 16);
  return table;
}

Table mixed_table(const Checkpoint& checkpoint, std::string& source) {
  const Config& config = checkpoint.config;
  const bool is_folder = std::filesystem::is_directory(checkpoint.path);
  const auto beside = (is_folder ? checkpoint.path : checkpoint.path.parent_path()) / "kv_config.json";
  if (is_present(beside)) {
    source = beside.string();
    return read_table(beside, config);
  }
  for (const PublishedTable& published : published_tables()) {
    if (published.layers != config.layer_count() || published.hidden_size != config.hidden_size) continue;
    source = fmt::format("OptiQ's table for the {}", published.model);
    Table table(config.layers.size(), 4);
    for (const int layer : published.with_8_bits) table[layer] = 8;
    return table;
  }
  fail(ErrorKind::usage,
       "--kv mixed has no table for a model of this size, only for E4B, 12B and 26B-A4B, and there is no {}; use "
       "--kv 8, or --kv FILE with a table of your own",
       beside.string());
}

// `source` is set to where a table with a choice for each layer came from.
Table requested_table(const Checkpoint& checkpoint, const std::string& request, std::string& source) {
  if (request == "16" || request == "8" || request == "4") {
    return Table(checkpoint.config.layers.size(), std::stoi(request));
  }
  if (request == "mixed") return mixed_table(checkpoint, source);
  if (std::error_code error; !std::filesystem::is_regular_file(request, error)) {
    fail(ErrorKind::usage, "--kv takes 16, 8, 4, mixed or the path of a kv_config.json, and \"{}\" is none of these",
         request);
  }
  source = request;
  return read_table(request, checkpoint.config);
}

}  // namespace

void choose_kv_formats(Checkpoint& checkpoint, const Options& options, std::vector<std::string>& notes) {
  Config& config = checkpoint.config;
  std::string source;
  Table table = requested_table(checkpoint, options.kv, source);
  table.resize(config.kv_owner_count());
  for (int i = 0; i < std::ssize(table); ++i) {
    if (table[i] != 16 && config.layers[i].head_dim % kKvGroup != 0) {
      fail(ErrorKind::usage, "the heads of layer {} have {} values, which do not make groups of {}; use --kv 16", i,
           config.layers[i].head_dim, kKvGroup);
    }
  }

  for (LayerConfig& layer : config.layers) layer.kv_bits = table[layer.kv_donor];
  if (source.empty()) return;
  notes.push_back(fmt::format("the KV cache follows {}: of its {} layers, {} have 8 bits and {} have 4", source,
                              table.size(), std::ranges::count(table, 8), std::ranges::count(table, 4)));
}

}  // namespace gemlet
