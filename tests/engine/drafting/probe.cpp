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
#include "support/device.h"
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
Words guesses(Backend& backend, Assistant& assistant) {
  Words rows;
  for (int i = 0; i < kGuesses; ++i) {
    const Tensor scored = assistant.guess();
    std::vector<float> logits(scored.cols);
    backend.read(logits.data(), scored.data, sizeof(float) * logits.size());
    Words pairs;
    for (int id = 0; id < scored.cols; ++id) {
      if (logits[id] != -INFINITY) pairs.push_back(fmt::format("[{},{}]", id, logits[id]));
    }
    rows.push_back(list(pairs));
  }
  return rows;
}

// The target reads all the ids but the last. Its final step is a full one, of which all but `kept` rows are rejected.
void guess(const Words& words, const Tokens& ids) {
  const Options options{.device = device_named(words[3]), .isa = words[4], .draft = words[2]};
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
  source.parallel = 2;
  Speculator speculator(*backend, checkpoint, target, source);
  DraftState drafting;
  speculator.keep_states(std::array{KeptRow{kept - 1, read, drafting}});
  TargetState state;
  tap.fetch({0, kept});
  tap.keep(kept - 1, state);
  speculator.propose(std::array{DraftOrder{ids, cache.span(0), kGuesses, drafting}});
  const Tokens drafts = drafting.drafts;

  // Another sequence, which is one token shorter and wants fewer drafts: alone, and then ahead of the first in one
  // round.
  DraftState other{.target = state, .length = read - 1};
  std::ranges::reverse(other.target.last_hidden);
  Span shorter = cache.span(0);
  --shorter.first_position;
  const std::array orders = {DraftOrder{std::span(ids).first(read), shorter, kGuesses - 1, other},
                             DraftOrder{ids, cache.span(0), kGuesses, drafting}};
  Words apart;
  Words together;
  if (read > 1) {
    speculator.propose(std::span(orders).first(1));
    apart = {list(other.drafts), list(drafts)};
    speculator.propose(orders);
    together = {list(other.drafts), list(drafting.drafts)};
  }

  Assistant assistant(*backend, *source.assistant, target, /*sequences=*/1);
  assistant.start(std::array{Assistant::Start{ids.back(), state.last_hidden, cache.span(0)}});
  Words layers;
  for (const int layer : everything.layers) layers.push_back(list(state.layer_outputs.at(layer)));
  fmt::print(R"({{"container":"{}","layers":{},"guesses":{},"drafts":{},"apart":{},"together":{}}})",
             source.assistant->model.container, list(layers), list(guesses(*backend, assistant)), list(drafts),
             list(apart), list(together));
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
