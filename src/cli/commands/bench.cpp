#include "cli/answer.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/statistics.h"
#include "cli/terminal.h"
#include "lab/profile.h"

namespace gemlet::cli {
namespace {

int measure(const Arguments& arguments, const Benchmark& benchmark) {
  Engine engine = load_model(arguments);
  const Stats stats = engine.bench(benchmark, show_progress());
  check_stop();
  arguments.json ? print_json(stats) : print(describe(stats) + "\n");
  return kSuccess;
}

// In billions a second; blank for what was not counted.
std::string billions(int64_t count, double seconds) {
  return count > 0 ? fmt::format("{:.1f}", static_cast<double>(count) / seconds / 1e9) : "";
}

void print_phase(std::string_view title, const PhaseProfile& phase) {
  if (phase.ops.empty()) return;
  OpTime all{.name = "all", .seconds = phase.seconds};
  size_t width = 0;
  for (const OpTime& op : phase.ops) {
    all.bytes += op.bytes;
    all.operations += op.operations;
    width = std::max(width, op.name.size());
  }
  const auto print_cells = [&](std::string_view name, const auto&... cells) {
    const std::string line = fmt::format("{:<{}}", name, width) + (fmt::format(" {:>8}", cells) + ...);
    print(line.substr(0, line.find_last_not_of(' ') + 1) + "\n");
  };
  const auto print_op = [&](const OpTime& op) {
    print_cells(op.name, op.calls > 0 ? std::to_string(op.rows / op.calls) : "",
                op.calls > 0 ? std::to_string(op.calls) : "", fmt::format("{:.1f}", 1000 * op.seconds),
                fmt::format("{:.1f}%", 100 * op.seconds / phase.seconds), billions(op.bytes, op.seconds),
                billions(op.operations, op.seconds));
  };
  print_cells(title, "rows", "calls", "ms", "share", "GB/s", "GOP/s");
  for (const OpTime& op : phase.ops) print_op(op);
  print_op({.name = "outside the ops", .seconds = phase.other_seconds()});
  print_op(all);
  print("\n");
}

int measure_each_op(const Arguments& arguments, const Benchmark& benchmark) {
  const std::filesystem::path path = locate_model(arguments.model);
  watch_model(path);
  const Profile profile = profile_benchmark(path, arguments.options, benchmark, show_progress());
  check_stop();
  for (const std::string& note : profile.notes) report(note);
  if (arguments.json) {
    print_json(profile);
  } else {
    print_phase("Prefill", profile.prefill);
    print_phase("Decode", profile.decode);
    print(describe(profile.stats) + "\n");
  }
  return kSuccess;
}

}  // namespace

Action bench_command(Flags& flags, Arguments& arguments) {
  const auto benchmark = std::make_shared<Benchmark>(Benchmark{.should_stop = stop_requested});
  const auto by_op = std::make_shared<bool>();
  add_model(flags, arguments);
  add_json(flags, arguments);
  flags.number("--prefill", benchmark->prefill, 0, kLargestCount,
               fmt::format("Prompt tokens to time; 0 to skip (default {})", benchmark->prefill));
  flags.number("--decode", benchmark->decode, 0, kLargestCount,
               fmt::format("Tokens to generate; 0 to skip (default {})", benchmark->decode));
  flags.number("--depth", benchmark->depth, 0, kLargestCount, "Tokens in the cache when decoding starts (default 0)");
  flags.number("--rows", benchmark->rows, 1, 8, "Tokens in each decode step, as when drafts are checked (default 1)");
  flags.number("--sequences", benchmark->sequences, 1, 256, "Sequences that decode together (default 1)");
  flags.text("--routing-trace", "FILE", benchmark->routing_trace, "Replay recorded expert choices from a CSV file");
  flags.toggle("--profile", *by_op, "Show the time that each op takes, and the speed that it reaches");
  add_machine(flags, arguments.options);
  return [&arguments, benchmark, by_op] {
    arguments.options.keep_prompts = false;
    arguments.options.parallel = benchmark->sequences;
    return *by_op ? measure_each_op(arguments, *benchmark) : measure(arguments, *benchmark);
  };
}

}  // namespace gemlet::cli
