#include "lab/profile.h"

#include "engine/probing/benchmark.h"
#include "gemlet/locate.h"

namespace gemlet {

double PhaseProfile::other_seconds() const {
  double rest = seconds;
  for (const OpTime& op : ops) rest -= op.seconds;
  return rest;
}

Profile profile_benchmark(const std::filesystem::path& model, const Options& options, const Benchmark& benchmark,
                          const EventHandler& on_event) {
  const Setup setup(open_checkpoint(locate_base(model)), with_own_adapter(model, options));
  setup.require_chat_model();
  const Ledgers ledgers = setup.placement().open_ledgers();

  Profiler profiler(setup.backend());
  std::optional<Runner> runner;
  const auto load = [&]() -> Runner& {
    return runner.emplace(profiler, setup, ledgers, nullptr, benchmark.should_stop);
  };

  Profile profile{.notes = setup.notes()};
  profile.stats = run_benchmark(benchmark, setup, load, on_event, [&](BenchmarkPart ended) {
    std::vector<OpTime> ops = profiler.take();
    if (ended == BenchmarkPart::prefill)
      profile.prefill.ops = std::move(ops);
    else if (ended == BenchmarkPart::decode)
      profile.decode.ops = std::move(ops);
  });
  const Stats& stats = profile.stats;
  if (stats.prompt_tokens > 0) profile.prefill.seconds = stats.prompt_tokens / stats.prefill_tps;
  if (stats.generated_tokens > 0) profile.decode.seconds = stats.generated_tokens / stats.decode_tps;
  return profile;
}

}  // namespace gemlet
