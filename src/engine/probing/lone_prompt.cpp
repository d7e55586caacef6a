#include "engine/probing/lone_prompt.h"

#include "engine/probing/stage_tap.h"
#include "engine/sampling/sampler.h"

namespace gemlet {

void read_alone(Runner& runner, const Feed& feed, const LonePrompt& how) {
  const int start = feed.sequence->length();
  const int last = start + feed.rows - 1;
  RunHooks hooks = how.hooks;
  for (int first = start; first <= last; first = feed.sequence->length()) {
    throw_if_stopped(hooks.should_stop);
    const int rows = Runner::chunk_rows({feed.sequence, feed.text, std::max(1, last - first)}, how.chunk);
    const int whole = std::clamp(first + rows - std::min(how.whole_from, last), 0, rows);
    if (how.on_event) {
      hooks.on_progress = [&, first, rows](float share) {
        how.on_event(Progress{first - start + static_cast<int>(share * static_cast<float>(rows)), feed.rows});
      };
    }
    const Feed chunk{feed.sequence, feed.text, rows};
    runner.step({&chunk, 1}, whole, hooks);
    if (how.on_chunk) how.on_chunk({first + rows - whole, whole});
  }
}

void run_trace(Runner& runner, const EncodedPrompt& text, const Config& config, int chunk, const Trace& trace) {
  const ScratchSequence sequence(runner);
  Backend& backend = runner.backend();
  StageTap tap(trace, backend, [&] { return sequence->length(); });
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
  read_alone(runner, {&*sequence, &text, static_cast<int>(text.ids.size())},
             {.hooks = {.should_stop = trace.should_stop,
                        .tap = with_stages ? &tap : nullptr,
                        .tower_tap = with_stages ? &tower_tap : nullptr},
              .chunk = chunk,
              .whole_from = with_stages ? 0 : std::max(0, trace.first_logits),
              .on_chunk = on_chunk});
}

}  // namespace gemlet
