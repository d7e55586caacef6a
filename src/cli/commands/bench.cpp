#include "cli/answer.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/statistics.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

int measure(const Arguments& arguments, const Benchmark& benchmark) {
  Engine engine = load_model(arguments);
  const Stats stats = engine.bench(benchmark, show_progress());
  check_stop();
  arguments.json ? print_json(stats) : print(describe(stats) + "\n");
  return kSuccess;
}

}  // namespace

Action bench_command(Flags& flags, Arguments& arguments) {
  const auto benchmark = std::make_shared<Benchmark>(Benchmark{.should_stop = stop_requested});
  add_model(flags, arguments);
  add_json(flags, arguments);
  flags.number("--prefill", benchmark->prefill, 0, kLargestCount,
               fmt::format("Prompt tokens to time; 0 to skip (default {})", benchmark->prefill));
  flags.number("--decode", benchmark->decode, 0, kLargestCount,
               fmt::format("Tokens to generate; 0 to skip (default {})", benchmark->decode));
  flags.number("--depth", benchmark->depth, 0, kLargestCount, "Tokens in the cache when decoding starts (default 0)");
  flags.number("--rows", benchmark->rows, 1, 8, "Tokens in each decode step, as when drafts are checked (default 1)");
  flags.text("--routing-trace", "FILE", benchmark->routing_trace, "Replay recorded expert choices from a CSV file");
  add_machine(flags, arguments.options);
  return [&arguments, benchmark] {
    arguments.options.keep_prompts = false;
    return measure(arguments, *benchmark);
  };
}

}  // namespace gemlet::cli
