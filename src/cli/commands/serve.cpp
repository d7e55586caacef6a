#include <algorithm>
#include <atomic>

#include "base/utf8.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/server_log.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/machine.h"
#include "os/process_heap.h"
#include "server/server.h"

namespace gemlet::cli {
namespace {

constexpr int kMostRequests = 256;
constexpr int kUsualCpuParallel =
    8;  // Until the device is known. A GPU's further threads come out of its own allowance.
constexpr int kMostSeconds = 7 * 24 * 3600;

struct ServeArguments {
  server::ServerSettings settings;
  int parallel = 0;
  int queue = 64;
  std::optional<std::string> api_key;
};

// A path would tell every client where the user's files are.
std::string model_name(const std::string& model) {
  std::error_code ignored;
  if (!std::filesystem::exists(model, ignored)) return model;
  const std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

// The server recognises its own paths in an error by their being absolute.
void make_paths_absolute(Arguments& arguments) {
  std::error_code ignored;
  if (std::filesystem::exists(arguments.model, ignored)) arguments.model = std::filesystem::absolute(arguments.model);
  Options& options = arguments.options;
  for (std::filesystem::path* path : {&options.media, &options.vision_model, &options.cache_dir}) {
    if (!path->empty()) *path = std::filesystem::absolute(*path);
  }
}

// A key that came from a file may have its byte order mark and its line ending, which no client could send.
std::string read_key(const ServeArguments& given) {
  const char* variable = std::getenv("GEMLET_API_KEY");
  if (given.settings.keyless || (!given.api_key && (variable == nullptr || *variable == '\0'))) return "";
  const std::string name = given.api_key ? "--api-key" : "GEMLET_API_KEY";
  std::string key(trim(exact_argument(given.api_key ? *given.api_key : variable, name)));
  if (key.empty()) fail(ErrorKind::usage, "{} is empty; give a key, or leave it out", name);
  return key;
}

server::ServerSettings settings_for(const ServeArguments& given, const Options& options) {
  server::ServerSettings settings = given.settings;
  settings.api_key = read_key(given);
  settings.max_requests = (given.parallel > 0 ? given.parallel : kUsualCpuParallel) + given.queue;

  const uint64_t memory = options.memory > 0 ? options.memory : free_memory().bytes;
  settings.max_stored_bytes = std::clamp(memory / 128, uint64_t{1} << 20, settings.max_stored_bytes);
  if (settings.max_body > 0) settings.max_stored_bytes = settings.max_body;
  return settings;
}

// The default comes first: an adapter that was given without a name, or else the model.
server::Model with_adapters(const server::Model& base, const Options& options) {
  std::vector<server::Model> models{base};
  const auto add = [&](const std::string& name, std::optional<std::string> lora) {
    if (std::ranges::count(models, name, &server::Model::name) > 0) {
      fail(ErrorKind::usage, "the model and an adapter are both named '{}'; rename one with --lora NAME=PATH", name);
    }
    models.push_back(base);
    models.back().name = name;
    models.back().lora = std::move(lora);
  };
  for (const auto& [name, path] : options.named_loras) add(name, name);
  if (!options.lora.empty()) {
    add(adapter_name(options.lora), std::nullopt);
    models.front().lora = "";
    std::swap(models.front(), models.back());
  }
  server::Model first = models.front();
  first.others.assign(models.begin() + 1, models.end());
  return first;
}

int serve(Arguments& arguments, const ServeArguments& given) {
  keep_heap_small();
  ServerLog log;
  server::ServerSettings settings = settings_for(given, arguments.options);
  settings.log = [&log](const std::string& line) { log.write(line); };
  const std::string name = model_name(arguments.model);
  make_paths_absolute(arguments);
  std::atomic<bool> loading = true;  // After that a signal drains, and must not stop a tower from loading.
  arguments.options.should_stop = [&loading] { return loading && stop_requested(); };
  arguments.options.reserved_memory = settings.reserved_memory();
  arguments.options.parallel = given.parallel;

  std::optional<Engine> engine;  // It outlives the server's threads.
  server::Server server(settings);
  engine = load_model(arguments);
  engine->load();
  loading = false;

  const server::Model base{
      .name = name,
      .context = engine->context(),
      .generate = [&](const Request& request,
                      const EventHandler& handler) { return engine->generate(request, handler); },
      .prompt_ids = [&](const Prompt& prompt, const StopCheck& stop,
                        const MemoryAccount& account) { return engine->prompt_ids(prompt, stop, account); },
      .embedding_size = engine->embedding_size(),
      .embed = [&](const EmbeddingRequest& request) { return engine->embed(request); },
      .tokenize = [&](std::string_view text) { return engine->tokenize(text); },
      .detokenize = [&](const TokenIds& ids) { return engine->detokenize(ids); },
      .token_bytes = [&](int32_t id) { return engine->token_bytes(id); },
      .check_files = [&] { engine->check_files(); },
      .memory = engine->memory(),
  };
  server::Model model = with_adapters(base, arguments.options);

  if (!server.is_loopback() && settings.keyless)
    log.write("warning: anyone who can reach this machine can use the model");
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  std::string greeting =
      fmt::format("Serving {} with a context of {} tokens at http://{}:{}\n", model.name, engine->context(),
                  is_ipv6 ? "[" + settings.host + "]" : settings.host, server.port());
  if (server.api_key() != settings.api_key) {
    greeting += fmt::format(
        "API key: {}\nOther machines can reach this server, so clients need that key, and the chat page takes it "
        "under Settings. It lasts until the server stops; set GEMLET_API_KEY to keep one.\n",
        server.api_key());
  }
  print(greeting);
  server.set_max_requests(engine->parallel() + given.queue);
  server.start(std::move(model));
  wait_for_stop();
  server.drain();
  return kSuccess;
}

void add_seconds(Flags& flags, const std::string& name, server::Duration& target, const std::string& help) {
  const float usual = std::chrono::duration<float>(target).count();
  flags.value(name, "SECONDS", fmt::format("{} (default {})", help, usual), [name, &target](const std::string& given) {
    char* end = nullptr;
    const double seconds = std::strtod(given.c_str(), &end);
    if (given.empty() || *end != '\0' || !(seconds >= 0.001 && seconds <= kMostSeconds)) {
      fail(ErrorKind::usage, "{} takes seconds, from 0.001 to {}, not '{}'", name, kMostSeconds, given);
    }
    target = std::chrono::round<server::Duration>(std::chrono::duration<double>(seconds));
  });
}

}  // namespace

Action serve_command(Flags& flags, Arguments& arguments) {
  const auto given = std::make_shared<ServeArguments>();
  server::ServerSettings& settings = given->settings;
  const auto append_to = [](std::vector<std::string>& list) {
    return [&list](const std::string& value) { list.push_back(value); };
  };

  add_model(flags, arguments);
  flags.heading("Server");
  flags.text("--host", "ADDRESS", settings.host, "Where to listen (default 127.0.0.1: this machine only)");
  flags.number("--port", settings.port, 0, 65535, "The port; 0 for any that is free (default 8080)");
  flags.text("--api-key", "KEY", given->api_key,
             "The key that clients must send (default: $GEMLET_API_KEY; or beyond this machine, a new one)");
  flags.toggle("--no-api-key", settings.keyless, "Need no key, even from other machines");
  flags.exclude("--no-api-key", {"--api-key"});
  flags.repeated("--allow-host", "NAME", "Another name for this machine; may be repeated",
                 append_to(settings.allowed_hosts));
  flags.repeated("--allow-origin", "URL", "A web site that may call the API; may be repeated",
                 append_to(settings.allowed_origins));
  flags.number("--parallel", given->parallel, 1, kMostRequests,
               "Requests answered together (default 8, or 256 on a GPU)");
  flags.number("--queue", given->queue, 0, kMostRequests, "Requests that may wait; more get a 429 (default 64)");
  flags.size("--max-body", settings.max_body, "The largest request (default: what the memory has room for, up to 1G)");
  add_seconds(flags, "--timeout", settings.answer_time, "The longest that an answer may take");
  add_seconds(flags, "--drain", settings.drain_time, "How long answers may go on after SIGTERM or Ctrl-C");
  add_machine(flags, arguments.options, Loras::several);
  return [&arguments, given] { return serve(arguments, *given); };
}

}  // namespace gemlet::cli
