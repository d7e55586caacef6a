#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "cli/config_file.h"
#include "cli/input.h"
#include "cli/misplaced.h"
#include "cli/served_models.h"
#include "cli/server_log.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "gemlet/model_store.h"
#include "gemlet/process_budget.h"
#include "os/machine.h"
#include "os/process_heap.h"
#include "server/durations.h"
#include "server/server.h"

namespace gemlet::cli {
namespace {

constexpr int kMostRequests = 256;
// Until the device is known. A GPU's further threads come out of its own allowance.
constexpr int kUsualCpuParallel = 8;
constexpr int kMostSeconds = 7 * 24 * 3600;

struct ServeArguments {
  server::ServerSettings settings;
  int parallel = 0;
  int queue = 64;
  std::optional<std::string> api_key;
  ModelChoice models;
  std::optional<std::string> config_path;
  ConfigFile config;
};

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

std::string greeting_for(const server::Server& server, const server::ServerSettings& settings,
                         const server::Catalog& catalog) {
  const server::ModelName& first = catalog.names.front();
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  std::string greeting =
      fmt::format("Serving {} with a context of {} tokens at http://{}:{}\n", first.name,
                  catalog.report_of(first).context, is_ipv6 ? "[" + settings.host + "]" : settings.host, server.port());
  if (server.api_key() != settings.api_key) {
    greeting += fmt::format(
        "API key: {}\nOther machines can reach this server, so clients need that key, and the chat page takes it "
        "under Settings. It lasts until the server stops; set GEMLET_API_KEY to keep one.\n",
        server.api_key());
  }
  for (const server::ModelName& name : catalog.names) {
    if (name.source == first.source || !name.is_listed) continue;
    const ModelReport& report = catalog.report_of(name);
    const bool has_room = fit_together(std::array{&catalog.report_of(first), &report});
    greeting += fmt::format("On demand: {} with a context of {} tokens{}\n", name.name, report.context,
                            has_room ? "" : fmt::format(", taking turns with {} in the memory", first.name));
  }
  return greeting;
}

int serve(Options options, const ServeArguments& given) {
  keep_heap_small();
  ServerLog log;
  server::ServerSettings settings = settings_for(given, options);
  settings.log = [&log](const std::string& line) { log.write(line); };
  options.reserved_memory = settings.reserved_memory();
  options.parallel = given.parallel;

  std::optional<ProcessBudget> budget;  // It outlives the server's engines.
  server::Server server(settings);
  budget.emplace(options);
  server::Catalog catalog = find_served_models(given.models, options, settings.log);
  catalog.memory = budget->memory();
  return_freed_memory();

  if (!server.is_loopback() && settings.keyless)
    log.write("warning: anyone who can reach this machine can use the model");
  const std::string greeting = greeting_for(server, settings, catalog);
  server.set_max_requests(catalog.report_of(catalog.names.front()).parallel + given.queue);
  server.start(std::move(catalog));
  print(greeting);
  wait_for_stop();
  server.drain();
  return kSuccess;
}

void add_models(Flags& flags, ModelChoice& models) {
  flags.text("-m,--model", "MODEL", models.model,
             fmt::format("A folder, a .gguf file, owner/repo[:quant], demo (a toy), or one of {} (default {}). Without "
                         "it, all the models on this machine are offered",
                         list_short_names(), kShortNames.front().name));
  flags.repeated("--add", "NAME=MODEL", "Another model, loaded when a request names it; may be repeated",
                 [&models](const std::string& given) {
                   const size_t equals = given.find('=');
                   if (equals == 0 || equals == std::string::npos || equals + 1 == given.size()) {
                     fail(ErrorKind::usage, "--add takes a name and a model, such as big=26b, not '{}'", given);
                   }
                   models.added.emplace_back(exact_argument(given.substr(0, equals), "--add"),
                                             given.substr(equals + 1));
                 });
  flags.value(
      "--keep-alive", "TIME",
      "How long an idle model stays loaded, such as 90s or 2h; -1 for ever (default 5m; for the default model, -1)",
      [&models](const std::string& given) {
        models.keep_alive = server::parse_keep_alive(given);
        if (models.keep_alive) return;
        fail(ErrorKind::usage, "--keep-alive takes a time such as 90s, 10m or 2h, or -1 for ever, not '{}'", given);
      });
}

void add_request_defaults(Flags& flags, server::RequestDefaults& defaults) {
  flags.heading("For requests that do not say");
  flags.value("--system", "TEXT", "The system prompt", [&defaults](const std::string& given) {
    if (names_a_file(given)) fail(ErrorKind::usage, "--system takes the instructions, not a file's name");
    defaults.system = trim(text_argument(given, "--system"));
  });
  flags.toggle("--think", defaults.think, "Let the model reason before it answers");
  flags.number("--max-tokens", defaults.max_tokens, 1, kLargestCount, "End the answer after this many tokens");
  flags.number("--temperature", defaults.temperature, 0.0F, 2.0F, "0 always takes the likeliest token");
  flags.number("--top-k", defaults.top_k, 0, kLargestCount, "Keep this many of the likeliest tokens; 0 for all");
  flags.number("--top-p", defaults.top_p, 0.01F, 1.0F, "Keep the likeliest tokens up to this total probability");
  flags.number("--min-p", defaults.min_p, 0.0F, 1.0F, "Drop tokens below this share of the top probability");
  flags.number("--repeat-penalty", defaults.repeat_penalty, 0.01F, 100.0F, "Make recent tokens less likely");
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

  flags.text("--config", "FILE", given->config_path, "A TOML file that sets any of these flags");
  const std::unique_ptr<Flags> settable = given->config.record(flags);
  add_models(*settable, given->models);
  settable->heading("Server");
  settable->text("--host", "ADDRESS", settings.host, "Where to listen (default 127.0.0.1: this machine only)");
  settable->number("--port", settings.port, 0, 65535, "The port; 0 for any that is free (default 8080)");
  settable->text("--api-key", "KEY", given->api_key,
                 "The key that clients must send (default: $GEMLET_API_KEY; or beyond this machine, a new one)");
  settable->toggle("--no-api-key", settings.keyless, "Need no key, even from other machines");
  settable->exclude("--no-api-key", {"--api-key"});
  settable->repeated("--allow-host", "NAME", "Another name for this machine; may be repeated",
                     append_to(settings.allowed_hosts));
  settable->repeated("--allow-origin", "URL", "A web site that may call the API; may be repeated",
                     append_to(settings.allowed_origins));
  settable->number("--parallel", given->parallel, 1, kMostRequests,
                   "Requests answered together (default 8, or 256 with CUDA)");
  settable->number("--queue", given->queue, 0, kMostRequests, "Requests that may wait; more get a 429 (default 64)");
  settable->size("--max-body", settings.max_body,
                 "The largest request (default: what the memory has room for, up to 1G)");
  add_seconds(*settable, "--timeout", settings.answer_time, "The longest that an answer may take");
  add_seconds(*settable, "--drain", settings.drain_time, "How long answers may go on after SIGTERM or Ctrl-C");
  add_request_defaults(*settable, settings.defaults);
  add_machine(*settable, arguments.options, Loras::several);
  return [&arguments, given] {
    if (given->config_path) given->config.apply(*given->config_path);
    return serve(arguments.options, *given);
  };
}

}  // namespace gemlet::cli
