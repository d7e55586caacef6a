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

// The plan's allowance for the program covers tokenising this much on each caller's thread.
constexpr size_t kSmallTextBytes = 16 * kKiB;

// A GPU's budget leaves out what is on the host.
bool shares_host_memory(const Setup& setup) { return !setup.backend().traits().free_device_bytes; }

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

void Embedder::load(const StopCheck& should_stop) {
  const Turns::Turn turn(turns_, should_stop);
  if (decoder_) return;
  decoder_ = std::make_unique<Decoder>(setup_.backend(), setup_.checkpoint(), Decoder::Limits{plan_.step_rows()}, [&] {
    throw_if_stopped(should_stop);
    throw_if_stopped(setup_.options().should_stop);
  });
  setup_.backend().synchronize();
}

Embeddings Embedder::embed(const EmbeddingRequest& request) {
  if (request.inputs.empty()) fail(ErrorKind::usage, "there is nothing to embed; give at least one input");
  if (request.dimensions < 0 || request.dimensions > config_.embedding_size) {
    fail(ErrorKind::usage, "dimensions must be between 1 and {}, not {}", config_.embedding_size, request.dimensions);
  }
  const size_t dimensions = request.dimensions > 0 ? request.dimensions : config_.embedding_size;
  prompt_of(request.task);

  // Media are read only when their step is near, as the pixels of many inputs would not fit in memory.
  const Stopwatch tokenising;
  std::vector<TokenIds> texts(request.inputs.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    throw_if_stopped(request.should_stop);
    if (!request.inputs[i].media.empty()) continue;
    if (request.inputs[i].text.size() <= kSmallTextBytes) {
      texts[i] = encode(request, i).ids;
    } else {
      const Turns::Turn turn(turns_, request.should_stop);
      texts[i] = encode_with_room(request, i).ids;
    }
  }
  Embeddings result{.seconds = tokenising.seconds()};
  load(request.should_stop);

  const Stopwatch running;
  std::vector<Tokens> waiting;
  int rows = 0;
  const auto run_waiting = [&] {
    const Turns::Turn turn(turns_, request.should_stop);
    const std::vector<float> vectors = run_step(waiting, request.should_stop, nullptr);
    for (size_t i = 0; i < waiting.size(); ++i) {
      result.vectors.push_back(with_unit_length(std::span(vectors).subspan(i * config_.embedding_size, dimensions)));
    }
    waiting.clear();
    rows = 0;
  };
  for (size_t i = 0; i < texts.size(); ++i) {
    Tokens input{std::move(texts[i])};
    if (input.ids.empty()) {
      const Turns::Turn turn(turns_, request.should_stop);
      input = read_media(request, i, nullptr);
    }
    const int length = result.tokens.emplace_back(static_cast<int>(input.ids.size()));
    if (rows > 0 && rows + length > plan_.prefill_chunk()) run_waiting();
    rows += length;
    waiting.push_back(std::move(input));
  }
  run_waiting();
  result.seconds += running.seconds();
  return result;
}

TokenIds Embedder::ids_of(const EmbeddingInput& input, const StopCheck& should_stop) {
  const Turns::Turn turn(turns_, should_stop);
  return encode_with_room({.inputs = {input}, .should_stop = should_stop}, 0).ids;
}

TokenIds Embedder::trace(const EmbeddingInput& input, const Trace& trace) {
  load(trace.should_stop);
  const Turns::Turn turn(turns_, trace.should_stop);
  StageTap tap(trace, setup_.backend(), [] { return 0; });
  StageTap tower_tap(trace, setup_.backend());
  const bool with_stages = trace.wants_stage && trace.on_stage;
  const Tokens tokens =
      read_media({.inputs = {input}, .should_stop = trace.should_stop}, 0, with_stages ? &tower_tap : nullptr);
  run_step({&tokens, 1}, trace.should_stop, with_stages ? &tap : nullptr);
  return tokens.ids;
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

EncodedPrompt Embedder::encode(const EmbeddingRequest& request, size_t index) const {
  EncodedPrompt encoded = encoder_.encode(prompt_of(request.task), request.inputs[index], plan_.context(),
                                          request.should_stop, request.account);
  if (std::ssize(encoded.ids) > plan_.context())
    refuse_length(request, index, fmt::format("{} tokens", encoded.ids.size()));
  return encoded;
}

void Embedder::refuse_memory(const EmbeddingRequest& request, size_t index, uint64_t bytes) const {
  throw TooLargeError(fmt::format("reading {} needs {} beside the model; raise {}, or give smaller files",
                                  name_of_input(request, index), format_bytes(bytes), plan_.budget().flag));
}

EncodedPrompt Embedder::encode_with_room(const EmbeddingRequest& request, size_t index) {
  const size_t text_bytes = request.inputs[index].text.size();
  if (text_bytes > kMostBytesPerToken * plan_.context())
    refuse_length(request, index, format_bytes(text_bytes) + " of text");
  return encode(request, index);
}

Embedder::Tokens Embedder::read_media(const EmbeddingRequest& request, size_t index, Tap* tap) {
  EncodedPrompt encoded = encode_with_room(request, index);
  uint64_t held = 0;  // Of pixels, samples and soft tokens.
  for (const MediaRun& run : encoded.media) {
    held += run.input->picture.rgb.size() + run.input->clip.size_bytes() +
            sizeof(float) * run.slots.count * config_.hidden_size;
  }
  if (!shares_host_memory(setup_)) held = 0;
  Tokens tokens{std::move(encoded.ids)};
  for (const MediaRun& run : encoded.media) {
    // Making room may unload the tower, or forget its result, and more is then needed.
    make_room(held + soft_tokens_.needs(run).least);
    const SoftTokens::Needs needs = soft_tokens_.needs(run);
    const bool keep_tower =
        std::cmp_less_equal(held + needs.comfortable + soft_tokens_.held_bytes(), room_between_steps());
    if (!make_room(held + (keep_tower ? needs.comfortable : needs.least)))
      refuse_memory(request, index, held + needs.least);
    tokens.slots.push_back(run.slots);
    tokens.values.push_back(soft_tokens_.get(
        run, keep_tower, [&] { throw_if_stopped(request.should_stop); }, tap));
  }
  return tokens;
}

// What runs between steps can have the memory of their temporaries too.
int64_t Embedder::room_between_steps() const {
  return plan_.spare_bytes(1) + static_cast<int64_t>(plan_.lent_between_steps());
}

bool Embedder::make_room(uint64_t bytes) {
  if (std::cmp_less_equal(bytes + soft_tokens_.held_bytes(), plan_.spare_bytes(plan_.step_rows()))) return true;
  if (decoder_) decoder_->discard_scratch();
  setup_.backend().discard_workspace();
  const int64_t room = room_between_steps();
  if (std::cmp_greater(bytes + soft_tokens_.held_bytes(), room)) soft_tokens_.shed();
  return std::cmp_less_equal(bytes, room);
}

std::vector<float> Embedder::run_step(std::span<const Tokens> inputs, const StopCheck& should_stop, Tap* tap) {
  TokenIds ids;
  std::vector<SequenceRows> sequences;
  std::vector<PreparedRows> prepared;
  for (const Tokens& input : inputs) {
    const int first = static_cast<int>(ids.size());
    ids.insert(ids.end(), input.ids.begin(), input.ids.end());
    sequences.push_back({.rows = static_cast<int>(input.ids.size())});
    for (size_t i = 0; i < input.slots.size(); ++i) {
      prepared.push_back({{first + input.slots[i].first, input.slots[i].count}, input.values[i]->data()});
    }
  }
  const int rows = static_cast<int>(ids.size());
  if (std::cmp_greater(soft_tokens_.held_bytes(), plan_.spare_bytes(plan_.step_rows()))) soft_tokens_.shed();
  decoder_->forward({.tokens = ids,
                     .sequences = sequences,
                     .logit_rows = rows,
                     .on_progress = [&](float /*share*/) { throw_if_stopped(should_stop); },
                     .prepared = prepared,
                     .tap = tap});
  return decoder_->pool_sequences();
}

}  // namespace gemlet
