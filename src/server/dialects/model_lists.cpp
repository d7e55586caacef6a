#include "server/dialects/model_lists.h"

#include <fmt/format.h>

#include "server/dialects/writer.h"

namespace gemlet::server {
namespace {

// Clients compare this with the release of Ollama that brought a feature. That one has all that is answered here.
constexpr std::string_view kOllamaVersion = "0.12.11";

constexpr int64_t kNever = 4'102'444'800;  // The year 2100, for a model that stays.

std::string_view architecture_of(const ModelReport& report) {
  return report.embedding_size > 0 ? "embeddinggemma" : "gemma4";
}

// Some clients add ":latest" to a name without a tag, and then look for that in the list.
std::string tagged(const std::string& name) { return name.find(':') == std::string::npos ? name + ":latest" : name; }

// Clients tell models apart by it, and cut it to length. It is no hash of the weights, which would take minutes.
std::string digest_of(const ModelName& name, const ModelSource& source) {
  std::string digest;
  for (int part = 0; part < 4; ++part) {
    const std::string facts = fmt::format("{} {} {} {}", part, name.name, source.file_bytes, source.modified);
    digest += fmt::format("{:016x}", std::hash<std::string>()(facts));
  }
  return digest;
}

JsonText details_of(const ModelReport& report) {
  const double millions = static_cast<double>(report.parameters) / 1e6;
  return object(
      {{"parent_model", ""},
       {"format", report.container == "GGUF" ? "gguf" : "safetensors"},
       {"family", architecture_of(report)},
       {"families", array({architecture_of(report)})},
       {"parameter_size", millions < 1000 ? fmt::format("{:.1f}M", millions) : fmt::format("{:.1f}B", millions / 1000)},
       {"quantization_level", report.formats.empty() ? "" : report.formats.front().name}});
}

JsonText capabilities_of(const ModelReport& report) {
  if (report.embedding_size > 0) return array({"embedding"});
  JsonText list = array({"completion", "tools", "thinking"});
  if (report.sees) list.push("vision");
  if (report.hears) list.push("audio");
  return list;
}

JsonText ollama_entry(const ModelName& name, const ModelSource& source) {
  return object({{"name", tagged(name.name)},
                 {"model", tagged(name.name)},
                 {"digest", digest_of(name, source)},
                 {"details", details_of(source.report)}});
}

}  // namespace

JsonText describe_model(const Catalog& catalog, const ModelName& name, Vendor vendor) {
  const ModelReport& report = catalog.report_of(name);
  if (vendor != Vendor::anthropic) {
    return object({{"id", name.name},
                   {"object", "model"},
                   {"created", 0},
                   {"owned_by", "gemlet"},
                   {"context_length", report.context},
                   {"capabilities", capabilities_of(report)}});
  }
  return object({{"id", name.name},
                 {"type", "model"},
                 {"display_name", name.name},
                 {"created_at", "1970-01-01T00:00:00Z"},
                 {"lifecycle", "active"},
                 {"max_input_tokens", report.context},
                 {"max_tokens", report.context}});
}

JsonText list_models(const Catalog& catalog, Vendor vendor) {
  JsonText models = array();
  std::string_view last;
  for (const ModelName& name : catalog.names) {
    if (!name.is_listed) continue;
    models.push(describe_model(catalog, name, vendor));
    last = name.name;
  }
  JsonText list = object({{"data", models}});
  if (vendor != Vendor::anthropic) return list.add("object", "list");
  return list.add("has_more", false).add("first_id", catalog.names.front().name).add("last_id", last);
}

JsonText ollama_version() { return object({{"version", kOllamaVersion}}); }

JsonText list_ollama_models(const Catalog& catalog) {
  JsonText models = array();
  for (const ModelName& name : catalog.names) {
    if (!name.is_listed) continue;
    const ModelSource& source = catalog.sources[name.source];
    models.push(ollama_entry(name, source)
                    .add("modified_at", iso_time(source.modified))
                    .add("size", source.file_bytes)
                    .add("capabilities", capabilities_of(source.report)));
  }
  return object({{"models", models}});
}

JsonText list_loaded_models(const ModelPool& pool) {
  JsonText models = array();
  for (const ModelName& name : pool.catalog().names) {
    const std::optional<ModelPool::Time> expiry = pool.expiry(name.source);
    if (!name.is_listed || !expiry) continue;
    const ModelSource& source = pool.catalog().sources[name.source];
    const int64_t end = std::min<int64_t>(std::chrono::system_clock::to_time_t(*expiry), kNever);
    models.push(ollama_entry(name, source)
                    .add("expires_at", iso_time(end))
                    .add("size", source.report.loaded_bytes)
                    .add("size_vram", source.report.device == "cpu" ? 0 : source.report.loaded_bytes)
                    .add("context_length", source.report.context));
  }
  return object({{"models", models}});
}

// The context is the one that is served, as clients size their prompts by it.
JsonText show_ollama_model(const Catalog& catalog, const ModelName& name, const RequestDefaults& defaults) {
  const ModelSource& source = catalog.sources[name.source];
  const ModelReport& report = source.report;
  const auto own = [&](std::string_view key) { return fmt::format("{}.{}", architecture_of(report), key); };
  JsonText facts = object({{"general.architecture", architecture_of(report)},
                           {"general.basename", name.name},
                           {"general.parameter_count", report.parameters}});
  facts.add(own("context_length"), report.context)
      .add(own("block_count"), report.layers)
      .add(own("embedding_length"), report.embedding_size > 0 ? report.embedding_size : report.hidden_size);
  JsonText shown = object({{"modelfile", ""},
                           {"template", ""},
                           {"parameters", fmt::format("num_ctx {}", report.context)},
                           {"details", details_of(report)},
                           {"model_info", facts},
                           {"capabilities", capabilities_of(report)},
                           {"modified_at", iso_time(source.modified)}});
  return defaults.system.empty() || report.embedding_size > 0 ? shown : shown.add("system", defaults.system);
}

}  // namespace gemlet::server
