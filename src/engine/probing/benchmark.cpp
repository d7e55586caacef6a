#include "engine/probing/benchmark.h"

#include <list>
#include <random>

#include "base/fail.h"
#include "base/stop.h"
#include "engine/meter.h"
#include "engine/probing/lone_prompt.h"
#include "engine/sampling/sampler.h"

namespace gemlet {
namespace {

// Varied tokens, since a repeated one would keep choosing the same experts.
EncodedPrompt random_text(int tokens, const Setup& setup, uint32_t seed) {
  const Config& config = setup.checkpoint().config;
  EncodedPrompt text{.ids = TokenIds(tokens), .adapter = setup.adapters().choose()};
  std::ranges::generate(text.ids,
                        [&, random = std::mt19937(seed)]() mutable { return random() % config.vocabulary_size; });
  return text;
}

}  // namespace

Stats run_benchmark(const Benchmark& benchmark, const Setup& setup, const std::function<Runner&()>& load,
                    const EventHandler& on_event, const std::function<void(BenchmarkPart)>& on_end) {
  const Config& config = setup.checkpoint().config;
  std::optional<RoutingTrace> trace;
  if (!benchmark.routing_trace.empty()) trace.emplace(benchmark.routing_trace, config);
  const int prefill = trace ? trace->prompt_tokens() : benchmark.prefill;
  const int decode = trace ? trace->tokens() - prefill : benchmark.decode;
  const int depth = trace ? prefill : benchmark.depth;
  if (std::min({prefill, decode, depth}) < 0) fail(ErrorKind::usage, "a benchmark's lengths cannot be negative");
  if (benchmark.rows < 1 || benchmark.rows > kMaxDecodeRows) {
    fail(ErrorKind::usage, "a step of decoding has 1 to {} rows", kMaxDecodeRows);
  }
  const int most_sequences = trace ? 1 : std::min(setup.plan().parallel(), setup.plan().step_rows() / benchmark.rows);
  if (benchmark.sequences < 1 || benchmark.sequences > most_sequences) {
    fail(ErrorKind::usage, "this benchmark can have 1 to {} sequences", most_sequences);
  }
  const int64_t needed = std::max<int64_t>(prefill, int64_t{depth} + decode);
  if (needed > setup.plan().context()) {
    fail(ErrorKind::context, "this benchmark needs {} tokens, but the context holds {}; raise --context", needed,
         setup.plan().context());
  }

  Runner& runner = load();
  const int chunk = setup.plan().prefill_chunk();
  const RunHooks hooks{.should_stop = benchmark.should_stop, .routing = trace ? &*trace : nullptr};
  std::vector<Sampler> samplers(std::min(benchmark.rows * benchmark.sequences, runner.backend().traits().logit_rows),
                                Sampler({.seed = 0}, setup.checkpoint().generation, config, {}));
  const auto sample = [&](int rows) {  // The result is thrown away.
    for (int first = 0, most = static_cast<int>(samplers.size()); first < rows; first += most) {
      std::vector<Ranking> rankings;
      for (int row = 0; row < std::min(most, rows - first); ++row)
        rankings.emplace_back(samplers[row].ranking()).row = row;
      runner.backend().rank(runner.decoder().logits({first, static_cast<int>(rankings.size())}), rankings);
      for (const Ranking& ranking : rankings) samplers[ranking.row].pick(ranking, {});
    }
  };

  // The tokens are not those of the timed run, which would find their experts waiting.
  if (!trace && runner.backend().traits().needs_warm_up) {
    Sequence other(random_text(std::max(prefill, 1), setup, 1));
    read_alone(runner, other, other.length(), {.hooks = hooks, .chunk = chunk});
    sample(1);
  }

  Sequence sequence(random_text(prefill + decode, setup, std::mt19937::default_seed));
  on_end(BenchmarkPart::untimed);
  Meter meter(runner);
  if (prefill > 0) {
    read_alone(runner, sequence, prefill, {hooks, on_event, chunk});
    sample(1);
  }
  meter.end_prompt(prefill);
  on_end(BenchmarkPart::prefill);

  // From whatever depth, decoding goes on with the tokens that follow the prompt.
  if (decode > 0 && depth != prefill) {
    fill_with_noise(runner, sequence, depth);
    TokenIds& ids = sequence.text.ids;
    ids.erase(ids.begin(), ids.begin() + prefill);
    ids.insert(ids.begin(), depth, 0);
  }
  std::list<Sequence> others;
  std::vector<Feed> feeds{{&sequence}};
  for (int i = 1; i < benchmark.sequences; ++i) {
    feeds.push_back({&others.emplace_back(random_text(depth + decode, setup, 1 + i))});
    fill_with_noise(runner, others.back(), depth);
  }
  runner.backend().synchronize();
  on_end(BenchmarkPart::untimed);
  meter.start_decoding();
  for (int done = 0; done < decode; done += benchmark.rows) {
    throw_if_stopped(benchmark.should_stop);
    const int rows = std::min(benchmark.rows, decode - done);
    for (Feed& feed : feeds) feed.rows = rows;
    step_alone(runner, feeds, rows * benchmark.sequences, hooks);
    sample(rows * benchmark.sequences);
  }
  Stats stats = meter.finish(decode * benchmark.sequences, sequence.cache.length());
  on_end(BenchmarkPart::decode);
  stats.prompt_tokens = prefill;
  stats.generated_tokens = decode * benchmark.sequences;
  return stats;
}

}  // namespace gemlet
