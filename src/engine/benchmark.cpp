#include "engine/benchmark.h"

#include <random>

#include "base/fail.h"
#include "engine/meter.h"

namespace gemlet {
namespace {

// A GPU loads its kernels and libraries, and takes its workspaces, when a step first needs them. The tokens are not
// those of the timed run, which would find their experts waiting.
void warm_up(Runner& runner, Sampler& sampler, std::vector<int32_t> tokens, int prefill, const RunHooks& hooks) {
  if (tokens.empty()) return;
  for (int32_t& token : tokens) token /= 2;
  runner.clear();
  runner.read(std::span(tokens).first(std::max(prefill, 1)), hooks);
  runner.sample(sampler);
}

}  // namespace

Stats run_benchmark(const Benchmark& benchmark, const Checkpoint& checkpoint, int context,
                    const std::function<Runner&()>& load, const EventHandler& on_event) {
  std::optional<RoutingTrace> trace;
  if (!benchmark.routing_trace.empty()) trace.emplace(benchmark.routing_trace, checkpoint.config);
  const int prefill = trace ? trace->prompt_tokens() : benchmark.prefill;
  const int decode = trace ? trace->tokens() - prefill : benchmark.decode;
  const int depth = trace ? prefill : benchmark.depth;
  if (std::min({prefill, decode, depth}) < 0) fail(ErrorKind::usage, "a benchmark's lengths cannot be negative");
  if (const int64_t needed = std::max<int64_t>(prefill, int64_t{depth} + decode); needed > context) {
    fail(ErrorKind::context, "this benchmark needs {} tokens, but the context holds {}; raise --context", needed,
         context);
  }

  // Varied tokens, since a repeated one would keep choosing the same experts. What is sampled is thrown away.
  std::vector<int32_t> tokens(prefill + decode);
  std::ranges::generate(
      tokens, [&, random = std::mt19937()]() mutable { return random() % checkpoint.config.vocabulary_size; });
  Sampler sampler({.seed = 0}, checkpoint.generation, checkpoint.config, {});
  RunHooks hooks{benchmark.should_stop, on_event, trace ? &*trace : nullptr};

  Runner& runner = load();
  if (!trace && runner.machine_stats().gpu_bytes) warm_up(runner, sampler, tokens, prefill, {benchmark.should_stop});
  runner.clear();
  Meter meter(runner);
  if (prefill > 0) {
    runner.read(std::span(tokens).first(prefill), hooks);
    runner.sample(sampler);
  }
  meter.end_prompt(prefill);

  if (decode > 0 && depth != prefill) runner.fill_with_noise(depth);
  hooks.on_event = nullptr;
  meter.start_decoding();
  for (int i = 0; i < decode; ++i) {
    runner.read(std::span(tokens).subspan(prefill + i, 1), hooks);
    runner.sample(sampler);
  }
  Stats stats = meter.finish(decode);
  stats.prompt_tokens = prefill;
  stats.generated_tokens = decode;
  return stats;
}

}  // namespace gemlet
