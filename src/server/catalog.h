// The models that a server offers, and the names that requests call them by.
#pragma once

#include "gemlet/inspect.h"
#include "server/settings.h"

namespace gemlet::server {

inline constexpr Duration kForever = Duration::max();

// A model on this machine, which can be loaded.
struct ModelSource {
  ModelReport report;
  uint64_t file_bytes = 0;
  int64_t modified = 0;            // In Unix time.
  Duration keep_alive = kForever;  // How long it stays loaded while it is idle.

  // The result owns the engine, whose fixed memory is booked. Its name and its adapter are not used.
  std::function<Model()> open;
};

struct ModelName {
  std::string name;
  size_t source = 0;
  std::optional<std::string> lora{};  // For Request::lora.
  bool is_listed = true;
};

// What a route needs a model for.
enum class Purpose { any, generating, embedding };

struct Catalog {
  Catalog() = default;
  Catalog(Model model);  // Of one model that is loaded already.

  // Case and Ollama's tag "latest" make no difference. Null if there is none.
  const ModelName* find(std::string_view name) const;

  // A name that is not known means the first model that serves the purpose, or else the first of all.
  const ModelName& choose(std::string_view name, Purpose purpose) const;

  const ModelReport& report_of(const ModelName& name) const { return sources[name.source].report; }

  std::vector<ModelSource> sources;
  std::vector<ModelName> names;          // The default comes first.
  std::shared_ptr<MemoryLedger> memory;  // The host's ledger, which all the models draw on.
};

}  // namespace gemlet::server
