#include "engine/embedding/embedder.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "checkpoint/model_file.h"
#include "engine/probing/stage_tap.h"
#include "engine/prompt/prepared_media.h"
#include "gemlet/limits.h"

namespace gemlet {
namespace {

// No piece of the vocabulary is half this long, so a text with more bytes for each token need not be tokenised.
constexpr size_t kMostBytesPerToken = 128;

constexpr uint64_t kBytesPerInput = 96;  // Beside its tokens and its vector.

// Calls that each hold soft tokens could wait for each other, so none waits for ever.
constexpr double kMostWaitSeconds = 120;

std::string name_of_input(const EmbeddingRequest& request, size_t index) {
  return request.inputs.size() == 1 ? "the input" : fmt::format("input {} of {}", index + 1, request.inputs.size());
}

std::vector<float> with_unit_length(std::span<const float> values) {
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  if (!std::isfinite(length) || length == 0) {
    fail(ErrorKind::numeric,
         "the model gave a vector that is zero or not finite; its weights may be damaged, which `gemlet doctor` can "
         "show");
  }
  std::vector<float> unit(values.size());
  std::ranges::transform(values, unit.begin(), [length](float value) { return static_cast<float>(value / length); });
  return unit;
}

}  // namespace

Embedder::Embedder(const Setup& setup, const Ledgers& ledgers, const PromptEncoder& encoder, SoftTokens& soft_tokens,
                   Turns& turns, Load load)
    : setup_(setup),
      config_(setup.checkpoint().config),
      plan_(setup.plan()),
      ledgers_(ledgers),
      encoder_(encoder),
      soft_tokens_(soft_tokens),
      turns_(turns),
      load_(std::move(load)),
      janitor_([this] {
        try {
          const Turn turn(turns_);
          if (runner_) runner_.load()->memory().make_way(0);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed fails the next step too.
        }
        return Worker::Next::sleep;
      }),
      watches_{ledgers.host().watch([this] { janitor_.wake(); }), ledgers.device().watch([this] { janitor_.wake(); })} {
}

Embeddings Embedder::embed(const EmbeddingRequest& request, const MemoryAccount& account) {
  if (request.inputs.empty()) fail(ErrorKind::usage, "there is nothing to embed; give at least one input");
  if (request.dimensions < 0 || request.dimensions > config_.embedding_size) {
    fail(ErrorKind::usage, "dimensions must be between 1 and {}, not {}", config_.embedding_size, request.dimensions);
  }
  const size_t dimensions = request.dimensions > 0 ? request.dimensions : config_.embedding_size;
  prompt_of(request.task);

  const Call call{request, account};
  Reservation memory(account, "these inputs and their vectors");
  uint64_t bytes = request.inputs.size() * (kBytesPerInput + sizeof(float) * dimensions);
  memory.resize(bytes, request.should_stop);

  // Media are read only when their step is near, as the pixels of many inputs would not fit in memory.
  const Stopwatch tokenising;
  std::vector<TokenIds> texts(request.inputs.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    throw_if_stopped(request.should_stop);
    if (!request.inputs[i].media.empty()) continue;
    EncodedPrompt text = encode(call, i);
    memory.resize(bytes += sizeof(int32_t) * text.ids.capacity(), request.should_stop);
    texts[i] = std::move(text.ids);
  }
  Embeddings result{.seconds = tokenising.seconds()};
  runner_ = &load_(request.should_stop);

  const Stopwatch running;
  Inputs waiting;
  int rows = 0;
  const auto run_waiting = [&] {
    const std::vector<float> vectors = run_step(call, waiting);
    for (size_t i = 0; i < waiting.size(); ++i) {
      result.vectors.push_back(with_unit_length(std::span(vectors).subspan(i * config_.embedding_size, dimensions)));
    }
    waiting.clear();
    rows = 0;
  };
  for (size_t i = 0; i < texts.size(); ++i) {
    Inputs next;
    const Sequence& input = next.emplace_back(texts[i].empty() ? encode(call, i) : EncodedPrompt{std::move(texts[i])});
    result.tokens.push_back(input.length());
    // A step that would take much of the memory leaves too little for the media of its inputs.
    const int joined_rows = rows + input.length();
    const bool is_roomy = plan_.step_bytes(joined_rows) <= ledgers_.limit_for(account) / 2;
    if (rows > 0 && (joined_rows > plan_.prefill_chunk() || !is_roomy)) run_waiting();
    rows += input.length();
    check_room(call, i, input, rows);
    waiting.splice(waiting.end(), next);
  }
  run_waiting();
  result.seconds += running.seconds();
  return result;
}

TokenIds Embedder::ids_of(const EmbeddingInput& input, const StopCheck& should_stop,
                          const MemoryAccount& account) const {
  return encode({{.inputs = {input}, .should_stop = should_stop}, account}, 0).ids;
}

TokenIds Embedder::trace(const EmbeddingInput& input, const Trace& trace, const MemoryAccount& account) {
  runner_ = &load_(trace.should_stop);
  StageTap tap(trace, setup_.backend(), [] { return 0; });
  StageTap tower_tap(trace, setup_.backend());
  const bool with_stages = trace.wants_stage && trace.on_stage;
  const EmbeddingRequest request{.inputs = {input}, .should_stop = trace.should_stop};
  const Call call{request, account, with_stages ? &tap : nullptr, with_stages ? &tower_tap : nullptr};
  Inputs inputs;
  const Sequence& only = inputs.emplace_back(encode(call, 0));
  check_room(call, 0, only, only.length());
  run_step(call, inputs);
  return only.text.ids;
}

std::string_view Embedder::prompt_of(const std::string& task) const {
  const auto& prompts = setup_.checkpoint().task_prompts;
  if (const auto found = prompts.find(task); found != prompts.end()) return found->second;
  if (task.empty()) return "";
  std::vector<std::string_view> known;
  for (const auto& entry : prompts) {
    if (!entry.first.empty()) known.push_back(entry.first);
  }
  if (known.empty()) fail(ErrorKind::usage, "this model came with no task prompts; name no task");
  fail(ErrorKind::usage, "this model has no task '{}'; it has {}", printable(task), fmt::join(known, ", "));
}

void Embedder::refuse_length(const EmbeddingRequest& request, size_t index, const std::string& length) const {
  fail(ErrorKind::context, "{} has {}, but the context holds {} tokens; split it into shorter parts{}",
       name_of_input(request, index), length, plan_.context(),
       plan_.context() < config_.max_context ? ", or raise --context" : "");
}

EncodedPrompt Embedder::encode(const Call& call, size_t index) const {
  const EmbeddingRequest& request = call.request;
  if (const size_t bytes = request.inputs[index].text.size(); bytes > kMostBytesPerToken * plan_.context()) {
    refuse_length(request, index, format_bytes(bytes) + " of text");
  }
  EncodedPrompt encoded = encoder_.encode(prompt_of(request.task), request.inputs[index], plan_.context(),
                                          request.should_stop, call.account);
  if (std::ssize(encoded.ids) > plan_.context()) {
    refuse_length(request, index, fmt::format("{} tokens", encoded.ids.size()));
  }
  return encoded;
}

// For an input that ends a step of so many rows.
void Embedder::check_room(const Call& call, size_t index, const Sequence& input, int rows) const {
  uint64_t bytes = plan_.step_bytes(rows);
  uint64_t results = 0;
  for (const MediaRun& run : input.text.media) {
    const SoftTokens::Needs needs = soft_tokens_.needs(run);
    if (needs.ledger == &ledgers_.device()) bytes = std::max(bytes, needs.least);
    results += soft_tokens_.result_bytes(run);
  }
  if (bytes + results <= ledgers_.limit_for(call.account)) return;
  throw TooLargeError(fmt::format("reading {} needs {} beside the model; raise {}, or give smaller files",
                                  name_of_input(call.request, index), format_bytes(bytes + results),
                                  plan_.budget().flag));
}

// Other calls hold memory only until they end, and need turns to do so.
void Embedder::take_memory(const Call& call, Turn& turn, const std::function<bool()>& attempt) {
  for (const Stopwatch waiting;; throw_if_stopped(call.request.should_stop)) {
    runner_.load()->memory().make_way(0);
    if (attempt()) return;
    runner_.load()->memory().use_rest(0);
    if (waiting.seconds() > kMostWaitSeconds) {
      fail(ErrorKind::memory, "other requests hold the memory that this one needs; try again when they have ended");
    }
    turn.stand_aside([] { std::this_thread::sleep_for(kStopInterval); });
  }
}

std::vector<float> Embedder::run_step(const Call& call, Inputs& inputs) {
  Runner& runner = *runner_;
  const StopCheck& should_stop = call.request.should_stop;
  throw_if_stopped(should_stop);
  Turn turn(turns_, should_stop);
  std::vector<Feed> feeds;
  int rows = 0;
  for (Sequence& input : inputs) {
    while (input.lacks_soft_tokens(input.length())) {
      std::optional<EncoderWork> work;
      take_memory(call, turn, [&] {
        return (work = runner.memory().reserve_encoder(input, input.length(), !call.tower_tap)).has_value();
      });
      soft_tokens_.encode(*work, input.text, input.soft_tokens,
                          {.between_ops = [&] { throw_if_stopped(should_stop); }, .tap = call.tower_tap});
      work.reset();
      turn.stand_aside();
    }
    feeds.push_back({&input, input.length()});
    rows += input.length();
  }
  take_memory(call, turn, [&] { return runner.memory().reserve_step(rows); });
  runner.step(feeds, rows, {.should_stop = should_stop, .tap = call.tap});
  return runner.decoder().pool_sequences();
}

}  // namespace gemlet
