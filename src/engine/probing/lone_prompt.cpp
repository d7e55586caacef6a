#include "engine/probing/lone_prompt.h"

#include <random>
#include <thread>

#include "base/fail.h"
#include "base/stop.h"
#include "base/stopwatch.h"
#include "engine/probing/stage_tap.h"
#include "engine/sampling/sampler.h"

namespace gemlet {
namespace {

// The prompt is known to fit by itself. Another engine gives up its caches soon, but this one's requests cannot go on.
void require_room(ModelMemory& memory, const std::function<bool()>& attempt) {
  constexpr double kMostSeconds = 10;
  for (const Stopwatch waiting; !attempt(); memory.make_way(0)) {
    memory.use_rest(0);
    if (!memory.awaits_other_engines() || waiting.seconds() > kMostSeconds) {
      fail(ErrorKind::memory,
           "there is no room for this beside what is running; try again when that has ended, or allow more memory");
    }
    std::this_thread::sleep_for(kStopInterval);
  }
}

}  // namespace

void step_alone(Runner& runner, std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks) {
  ModelMemory& memory = runner.memory();
  uint64_t running_bytes = 0;
  for (const Feed& feed : feeds) running_bytes += feed.sequence->cache.bytes();
  memory.make_way(running_bytes);
  try {
    int step_rows = 0;
    for (const Feed& feed : feeds) {
      Sequence* sequence = feed.sequence;
      const int rows = feed.rows;
      while (sequence->lacks_soft_tokens(rows)) {
        std::optional<EncoderWork> work;
        require_room(memory, [&] {
          return (work = memory.reserve_encoder(*sequence, rows, /*from_memory=*/!hooks.tower_tap)).has_value();
        });
        runner.soft_tokens().encode(
            *work, sequence->text, sequence->soft_tokens,
            {.between_ops = [&] { throw_if_stopped(hooks.should_stop); }, .tap = hooks.tower_tap});
      }
      std::vector<BlockCopy> copies;
      step_rows += rows;
      require_room(memory, [&] {
        return memory.reserve_step(step_rows) && memory.extend(sequence->cache, rows, runner.pool(), copies);
      });
      runner.copy_blocks(copies);
    }
    memory.use_rest(0);
    runner.step(feeds, logit_rows, hooks);
  } catch (...) {
    for (const Feed& feed : feeds) feed.sequence->cache.abandon();
    throw;
  }
  for (const Feed& feed : feeds) feed.sequence->advance(feed.rows);
}

void read_alone(Runner& runner, Sequence& sequence, int rows, const LonePrompt& how) {
  const int start = sequence.cache.length();
  const int last = start + rows - 1;
  RunHooks hooks = how.hooks;
  for (int first = start; first <= last; first = sequence.cache.length()) {
    throw_if_stopped(hooks.should_stop);
    const int own = sequence.chunk_rows(std::clamp(last - first, 1, how.chunk));
    const int whole = std::clamp(first + own - std::min(how.whole_from, last), 0, own);
    if (how.on_event) {
      hooks.on_progress = [&, first, own](float share) {
        how.on_event(Progress{first - start + static_cast<int>(share * static_cast<float>(own)), rows});
      };
    }
    step_alone(runner, std::array{Feed{&sequence, own}}, whole, hooks);
    if (how.on_chunk) how.on_chunk({first + own - whole, whole});
  }
}

void fill_with_noise(Runner& runner, Sequence& sequence, int length) {
  KvCache& cache = sequence.cache = {};
  if (length == 0) return;
  std::vector<BlockCopy> none;
  runner.memory().make_way(0);
  require_room(runner.memory(), [&] { return runner.memory().extend(cache, length, runner.pool(), none); });
  cache.advance(length);

  // Read as 16-bit floats these lie between 1/16 and 1/8; two of them also make a small 32-bit one.
  std::vector<uint16_t> noise(kMiB / 2);
  std::ranges::generate(noise, [random = std::minstd_rand()]() mutable { return (random() & 0x83ff) | 0x2c00; });
  for (const KvKind kind : kKvKinds) {
    const uint64_t bytes = runner.pool().layout().block_bytes(kind);
    for (int position = 0; position < length && bytes > 0; position += kKvBlockTokens) {
      uint8_t* block = cache.block_at(kind, position);
      for (uint64_t at = 0; block && at < bytes; at += kMiB) {
        runner.backend().write(block + at, noise.data(), std::min(kMiB, bytes - at));
      }
    }
  }
}

void run_trace(Runner& runner, EncodedPrompt text, const Config& config, int chunk, const Trace& trace) {
  Sequence sequence(std::move(text));
  Backend& backend = runner.backend();
  StageTap tap(trace, backend, [&] { return sequence.cache.length(); });
  StageTap tower_tap(trace, backend);
  const bool with_stages = trace.wants_stage && trace.on_stage;
  const bool with_head = with_stages && trace.wants_stage("lm_head");

  std::vector<float> row(config.vocabulary_size);
  const auto report = [&](int position, const float* logits) {
    backend.read(row.data(), logits, row.size() * sizeof(float));
    if (with_head) trace.on_stage({"lm_head", position, config.vocabulary_size, row});
    if (!trace.on_logits) return;
    for (float& logit : row) logit = soft_cap(logit, config.logit_cap);
    trace.on_logits(row);
  };
  const auto on_chunk = [&](RowRange whole) {
    if (!trace.on_logits && !with_head) return;
    for (int first = std::max(whole.first, trace.first_logits); first < whole.end(); first += kMaxDecodeRows) {
      throw_if_stopped(trace.should_stop);
      const RowRange positions{first, std::min(kMaxDecodeRows, whole.end() - first)};
      const Tensor logits = runner.decoder().logits(positions.within(whole));
      for (int i = 0; i < logits.rows; ++i) report(first + i, logits.row(i));
    }
  };
  read_alone(runner, sequence, sequence.length(),
             {.hooks = {.should_stop = trace.should_stop,
                        .tap = with_stages ? &tap : nullptr,
                        .tower_tap = with_stages ? &tower_tap : nullptr},
              .chunk = chunk,
              .whole_from = with_stages ? 0 : std::max(0, trace.first_logits),
              .on_chunk = on_chunk});
}

}  // namespace gemlet
