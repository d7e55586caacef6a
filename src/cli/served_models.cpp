#include "cli/served_models.h"

#include <algorithm>
#include <atomic>

#include "cli/model.h"
#include "cli/signals.h"
#include "gemlet/model_store.h"
#include "server/served_engine.h"

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

using Log = std::function<void(const std::string&)>;

constexpr std::chrono::minutes kUsualKeepAlive(5);

bool is_on_disk(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// A path would tell every client where the user's files are.
std::string public_name(const std::string& model) {
  if (!is_on_disk(model)) return model;
  const fs::path path = fs::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

bool has_own_drafter(const Options& options) {
  return options.draft != "auto" && options.draft != "off" && options.draft != "lookup";
}

bool has_options_for_one_model(const Options& options) {
  return !options.lora.empty() || !options.named_loras.empty() || !options.media.empty() ||
         !options.vision_model.empty() || has_own_drafter(options) || is_on_disk(options.kv) || options.cpu_layers > 0;
}

// The files that go with the default model would not fit another, and neither might its context.
Options for_another_model(const fs::path& path, Options options) {
  options.lora = options.media = options.vision_model = fs::path();
  options.named_loras.clear();
  options.cpu_layers = 0;
  if (has_own_drafter(options)) options.draft = "auto";
  if (is_on_disk(options.kv)) options.kv = Options().kv;
  if (const int context = std::exchange(options.context, 0); context > 0) {
    options.context = std::min(context, inspect(path, options).max_context);
  }
  return options;
}

int64_t time_of_change(const fs::path& path) {
  const auto time = fs::file_time_type::clock::to_sys(fs::last_write_time(path));
  return static_cast<int64_t>(std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count());
}

server::Model open_served_model(const fs::path& path, Options options, const Log& log) {
  // Once it is loaded a signal drains, and must not stop a tower from loading.
  const auto is_loading = std::make_shared<std::atomic<bool>>(true);
  options.should_stop = [is_loading] { return *is_loading && stop_requested(); };
  const auto engine = std::make_shared<Engine>(path, options);
  for (const std::string& note : engine->notes()) log(note);
  server::Model model = server::as_served(engine);
  model.load = [engine, is_loading] {
    engine->load();
    *is_loading = false;
  };
  return model;
}

// A repository may have several quants, of which its short name means one.
bool has_short_name(const StoredModel& model) {
  try {
    return !model.short_name.empty() && locate_offline(model.short_name) == model.path;
  } catch (const Error&) {
    return false;
  }
}

class CatalogBuilder {
 public:
  CatalogBuilder(Options options, Log log) : options_(std::move(options)), log_(std::move(log)) {
    // The server recognises its own paths in an error by their being absolute.
    for (fs::path* path : {&options_.media, &options_.vision_model, &options_.cache_dir}) {
      if (!path->empty()) *path = fs::absolute(*path);
    }
  }

  // An adapter that was given without a name comes before its model, as it is then the default.
  void add_default(const std::string& model) {
    const size_t source = add_source(model, fs::absolute(locate_model(model)), options_);
    if (!options_.lora.empty()) add_name({adapter_name(options_.lora), source});
    add_plain_name(public_name(model), source);
    for (const auto& [name, path] : options_.named_loras) add_name({name, source, name});
  }

  void add(const std::string& name, const std::string& model) {
    add_plain_name(name, source_for(model, locate_model(model)));
  }

  // Google's smallest comes first, and then the others by size.
  void add_all_on_this_machine() {
    std::vector<StoredModel> models = list_models();
    std::erase_if(models, [](const StoredModel& model) { return model.path.empty(); });
    std::ranges::stable_sort(models, {}, [](const StoredModel& model) {
      return std::pair(model.short_name != kShortNames.front().name, model.bytes);
    });
    for (const StoredModel& model : models) {
      check_stop();
      try {
        add_stored(model);
      } catch (const Error& error) {
        // The cache is shared with other programs, and their models are nothing to remark on.
        const bool is_foreign = error.kind() == ErrorKind::model && model.store.empty();
        if (!is_foreign) log_(fmt::format("{} is not offered: {}", model.name, error.what()));
      }
    }
  }

  // Makes the first model that chats the default. Returns false if there is none.
  bool prefer_chat_model() {
    const auto first = std::ranges::find_if(
        catalog_.names, [&](const server::ModelName& name) { return catalog_.report_of(name).embedding_size == 0; });
    if (first == catalog_.names.end()) return false;
    std::rotate(catalog_.names.begin(), first, first + 1);
    return true;
  }

  server::Catalog finish(std::optional<server::Duration> keep_alive) {
    for (server::ModelSource& source : catalog_.sources) source.keep_alive = keep_alive.value_or(kUsualKeepAlive);
    catalog_.sources[catalog_.names.front().source].keep_alive = keep_alive.value_or(server::kForever);
    watch_model(paths_.size() == 1 ? paths_.front() : fs::path("one of the models"));
    return std::move(catalog_);
  }

 private:
  void add_stored(const StoredModel& model) {
    // Only by its name is it known whether one of Ollama's has an adapter, or a Modelfile that the user should hear of.
    if (model.store == "Ollama" && locate_offline(model.name) == model.path) locate(model.name, {.on_note = log_});
    const size_t source = source_for(model.name, model.path);
    const auto has_a_name = [&] { return std::ranges::count(catalog_.names, source, &server::ModelName::source) > 0; };
    for (const std::string& name : {has_short_name(model) ? model.short_name : model.name, model.name}) {
      if (catalog_.find(name) == nullptr) add_plain_name(name, source, /*is_listed=*/!has_a_name());
    }
  }

  // Names for the same files share one engine.
  size_t source_for(const std::string& model, const fs::path& given_path) {
    const fs::path path = fs::absolute(given_path);
    std::error_code ignored;
    const auto known =
        std::ranges::find_if(paths_, [&](const fs::path& other) { return fs::equivalent(other, path, ignored); });
    return known != paths_.end() ? known - paths_.begin() : add_source(model, path, for_another_model(path, options_));
  }

  size_t add_source(const std::string& model, const fs::path& path, Options options) {
    options = with_assistant(model, std::move(options), download_observer());
    server::ModelSource source{.report = inspect(path, options), .modified = time_of_change(path)};
    if (!source.report.refusal.empty()) throw Error(ErrorKind::memory, source.report.refusal);
    for (const NamedBytes& format : source.report.formats) source.file_bytes += format.bytes;
    source.open = [path, options, log = log_] { return open_served_model(path, options, log); };
    catalog_.sources.push_back(std::move(source));
    paths_.push_back(path);
    return paths_.size() - 1;
  }

  // For a model without the adapter that its engine would otherwise apply.
  void add_plain_name(const std::string& name, size_t source, bool is_listed = true) {
    const bool has_adapter = source == 0 && !options_.lora.empty();
    add_name({name, source, has_adapter ? std::optional<std::string>("") : std::nullopt, is_listed});
  }

  void add_name(server::ModelName name) {
    if (std::ranges::count(catalog_.names, name.name, &server::ModelName::name) > 0) {
      fail(ErrorKind::usage,
           "two models or adapters are named '{}'; rename one with --add NAME=MODEL or --lora NAME=PATH", name.name);
    }
    catalog_.names.push_back(std::move(name));
  }

  Options options_;
  Log log_;
  server::Catalog catalog_;
  std::vector<fs::path> paths_;  // One for each source.
};

}  // namespace

server::Catalog find_served_models(const ModelChoice& choice, const Options& options, const Log& log) {
  const std::string usual(kShortNames.front().name);
  const bool has_default = choice.model || has_options_for_one_model(options);
  CatalogBuilder builder(options, log);
  if (has_default) builder.add_default(choice.model.value_or(usual));
  for (const auto& [name, model] : choice.added) builder.add(name, model);
  if (!choice.model) builder.add_all_on_this_machine();
  if (!has_default && !builder.prefer_chat_model()) {
    builder.add(usual, usual);
    builder.prefer_chat_model();
  }
  return builder.finish(choice.keep_alive);
}

}  // namespace gemlet::cli
