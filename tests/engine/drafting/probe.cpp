// Shows the Python tests what the command line does not. It prints JSON.
//
//   drafting_probe guess MODEL ASSISTANT DEVICE ISA KEPT ID...
//   drafting_probe sample MODEL DRAFT TOKENS SEEDS TEMPERATURE ID...
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/select_backend.h"
#include "engine/drafting/speculator.h"
#include "gemlet/engine.h"
#include "model/assistant.h"
#include "support/lone_cache.h"

namespace gemlet {
namespace {

using Words = std::vector<std::string>;
using Tokens = std::vector<int32_t>;
constexpr int kGuesses = 3;

template <class Items>
std::string list(const Items& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

// Every logit that the assistant computes in one round, as [id, logit].
Words guesses(Assistant& assistant, const AssistantCheckpoint& checkpoint, int32_t token, const Span& cached) {
  int scored = checkpoint.model.config.vocabulary_size;
  if (checkpoint.chosen_centroids > 0) {
    scored = scored / checkpoint.model.tensor("centroids").rows * checkpoint.chosen_centroids;
  }
  Words rows;
  std::vector<Candidate> all(scored);
  for (int i = 0; i < kGuesses; ++i) {
    assistant.guess(token, cached, all);
    token = std::ranges::max(all, {}, &Candidate::logit).id;
    Words pairs;
    for (const Candidate& candidate : all) pairs.push_back(fmt::format("[{},{}]", candidate.id, candidate.logit));
    rows.push_back(list(pairs));
  }
  return rows;
}

// The target reads all the ids but the last. Its final step is a full one, of which all but `kept` rows are rejected.
void guess(const Words& words, const Tokens& ids) {
  const Options options{.device = words[3] == "cuda" ? Device::cuda : Device::cpu, .isa = words[4], .draft = words[2]};
  Words notes;
  const std::unique_ptr<Backend> backend = select_backend(options, notes);
  const Checkpoint checkpoint = open_checkpoint(words[1]);
  Decoder target(*backend, checkpoint, {.step_rows = 128}, [] {});
  TestPool pool(*backend, checkpoint.config);
  KvCache cache;

  StateRequest everything{.last_hidden = true};
  for (int layer = 0; layer < checkpoint.config.layer_count(); ++layer) everything.layers.push_back(layer);
  TargetTap tap(*backend, target, everything);

  const int kept = std::stoi(words[5]);
  const int read = static_cast<int>(ids.size()) - 1;
  Tokens tokens(ids.begin(), ids.end() - 1);
  tokens.resize(read - kept + kMaxDecodeRows, 500);
  const auto step = [&](int first, int rows, int rows_kept) {
    const SequenceRows sequence = pool.next(cache, rows);
    target.forward({.tokens = std::span(tokens).subspan(first, rows),
                    .sequences = {&sequence, 1},
                    .logit_rows = first + rows == std::ssize(tokens) ? rows : 0,
                    .tap = tap.tap()});
    cache.advance(rows_kept);
  };
  if (read > kept) step(0, read - kept, read - kept);
  step(read - kept, kMaxDecodeRows, kept);

  DraftSource source = find_drafter(checkpoint, options, notes);
  source.fixed_depth = kGuesses;
  Speculator speculator(*backend, checkpoint, target, source);
  DraftState drafting;
  speculator.keep_state(kept - 1, read, drafting);
  TargetState state;
  tap.keep(kept - 1, state);
  speculator.propose({ids, cache.span(0)}, kGuesses, drafting);

  Assistant assistant(*backend, *source.assistant, target);
  assistant.start(state.last_hidden);
  Words layers;
  for (const int layer : everything.layers) layers.push_back(list(state.layer_outputs.at(layer)));
  fmt::print(R"({{"container":"{}","layers":{},"guesses":{},"drafts":{}}})", source.assistant->model.container,
             list(layers), list(guesses(assistant, *source.assistant, ids.back(), cache.span(0))),
             list(drafting.drafts));
}

// One answer for each seed, with no truncation.
void sample(const Words& words, const Tokens& ids) {
  Engine engine(words[1], {.device = Device::cpu, .threads = 1, .context = 256, .draft = words[2], .draft_depth = 2});
  Request request{
      .prompt = ids, .sampling = {.temperature = std::stof(words[5]), .top_k = 0, .top_p = 1}, .ignore_eos = true};
  request.max_tokens = std::stoi(words[3]);
  Words answers;
  int drafted = 0;
  int accepted = 0;
  for (int seed = 0; seed < std::stoi(words[4]); ++seed) {
    request.sampling.seed = seed;
    const Reply reply = engine.generate(request);
    answers.push_back(list(reply.ids));
    drafted += reply.stats.drafted.value_or(0);
    accepted += reply.stats.accepted.value_or(0);
  }
  fmt::print(R"({{"answers":{},"drafted":{},"accepted":{}}})", list(answers), drafted, accepted);
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) {
  const gemlet::Words words(argv + 1, argv + argc);
  gemlet::Tokens ids;
  for (size_t i = 6; i < words.size(); ++i) ids.push_back(std::stoi(words[i]));
  try {
    (words.at(0) == "guess" ? gemlet::guess : gemlet::sample)(words, ids);
  } catch (const gemlet::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
