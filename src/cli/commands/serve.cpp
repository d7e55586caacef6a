#include <algorithm>
#include <atomic>

#include "base/machine.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/server.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace gemlet::cli {
namespace {

constexpr int kMostRequests = 256;
constexpr int kMostSeconds = 7 * 24 * 3600;

struct ServeArguments {
  server::Settings settings;
  int parallel = 8;
  int queue = 64;
  uint64_t max_body = 0;
  std::optional<std::string> api_key;
};

// A path would tell every client where the user's files are.
std::string model_name(const std::string& model) {
  std::error_code ignored;
  if (!std::filesystem::exists(model, ignored)) return model;
  const std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

server::Settings settings_for(const ServeArguments& given, const Options& options) {
  server::Settings settings = given.settings;
  settings.log = report;
  settings.max_requests = given.parallel + given.queue;

  // The server's share of a tight budget stays near a twentieth.
  const uint64_t memory = options.memory > 0 ? options.memory : free_memory().bytes;
  settings.max_body = std::clamp(memory / 128, uint64_t{1} << 20, settings.max_body);
  if (given.max_body > 0) settings.max_body = given.max_body;

  if (given.api_key == "") fail(ErrorKind::usage, "--api-key is empty; give a key, or leave the flag out");
  const char* variable = std::getenv("GEMLET_API_KEY");
  settings.api_key = given.api_key.value_or(variable == nullptr ? "" : variable);
  return settings;
}

// Left to itself, glibc keeps tens of megabytes of freed memory for each thread that has once written many vectors.
void return_freed_memory() {
#ifdef __GLIBC__
  constexpr int kLargeBlock = 256 << 10;
  ::mallopt(M_MMAP_THRESHOLD, kLargeBlock);
  ::mallopt(M_TRIM_THRESHOLD, kLargeBlock);
#endif
}

int serve(Arguments& arguments, const ServeArguments& given) {
  const server::Settings settings = settings_for(given, arguments.options);
  std::atomic<bool> loading = true;  // After that a signal drains, and must not stop a tower from loading.
  arguments.options.should_stop = [&loading] { return loading && stop_requested(); };
  arguments.options.reserved_memory = settings.reserved_memory();
  arguments.options.parallel = given.parallel;

  std::optional<Engine> engine;  // It outlives the server's threads.
  server::Server server(settings);
  engine = load_model(arguments);
  engine->load();
  loading = false;
  if (engine->embedding_size() > 0) return_freed_memory();

  if (!server.is_loopback() && settings.api_key.empty()) {
    report("warning: anyone who can reach this machine can use the model; set --api-key");
  }
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  const std::string name = model_name(arguments.model);
  print(fmt::format("Serving {} with a context of {} tokens at http://{}:{}\n", name, engine->context(),
                    is_ipv6 ? "[" + settings.host + "]" : settings.host, server.port()));
  server.start({
      .name = name,
      .context = engine->context(),
      .generate = [&](const Request& request,
                      const EventHandler& handler) { return engine->generate(request, handler); },
      .count_tokens =
          [&](const Request& request) {
            return static_cast<int>(engine->prompt_ids(request.prompt, request.should_stop).size());
          },
      .embedding_size = engine->embedding_size(),
      .embed = [&](const EmbeddingRequest& request) { return engine->embed(request); },
  });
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
  server::Settings& settings = given->settings;
  const auto append_to = [](std::vector<std::string>& list) {
    return [&list](const std::string& value) { list.push_back(value); };
  };

  add_model(flags, arguments);
  flags.heading("Server");
  flags.text("--host", "ADDRESS", settings.host, "Where to listen (default 127.0.0.1: this machine only)");
  flags.number("--port", settings.port, 0, 65535, "The port; 0 for any that is free (default 8080)");
  flags.text("--api-key", "KEY", given->api_key, "The key that clients must send (default: $GEMLET_API_KEY, or none)");
  flags.repeated("--allow-host", "NAME", "Another name for this machine; may be repeated",
                 append_to(settings.allowed_hosts));
  flags.repeated("--allow-origin", "URL", "A web site that may call the API; may be repeated",
                 append_to(settings.allowed_origins));
  flags.number("--parallel", given->parallel, 1, kMostRequests, "Requests answered together (default 8)");
  flags.number("--queue", given->queue, 0, kMostRequests, "Requests that may wait; more get a 429 (default 64)");
  flags.size("--max-body", given->max_body,
             "The largest request (default 32M, or 1/128 of the memory if that is less)");
  add_seconds(flags, "--timeout", settings.answer_time, "The longest that an answer may take");
  add_seconds(flags, "--drain", settings.drain_time, "How long answers may go on after SIGTERM or Ctrl-C");
  add_machine(flags, arguments.options);
  return [&arguments, given] { return serve(arguments, *given); };
}

}  // namespace gemlet::cli
