#include "gemlet/engine.h"

#include "base/fail.h"
#include "checkpoint/vocabulary.h"
#include "engine/benchmark.h"
#include "engine/meter.h"
#include "engine/reply_builder.h"
#include "text/chat_renderer.h"
#include "text/markers.h"

namespace gemlet {
namespace {

MemoryPlan plan_or_refuse(const Checkpoint& checkpoint, const Backend& backend, const Options& options) {
  MemoryPlan plan(checkpoint, backend, options, find_budget(backend.traits(), options));
  if (!plan.refusal().empty()) throw Error(ErrorKind::memory, plan.refusal());
  return plan;
}

Tokenizer load_tokenizer(const Checkpoint& checkpoint) {
  Vocabulary vocabulary = read_vocabulary(checkpoint.path);
  if (std::cmp_greater(vocabulary.pieces.size(), checkpoint.config.vocabulary_size)) {
    fail(ErrorKind::model, "{} has {} tokens, but the model has {}; use the tokenizer that came with it",
         vocabulary.source.string(), vocabulary.pieces.size(), checkpoint.config.vocabulary_size);
  }
  return Tokenizer(std::move(vocabulary));
}

std::vector<int32_t> joined(std::vector<int32_t> first, const std::vector<int32_t>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

struct Engine::State {
  State(const std::filesystem::path& model, const Options& options)
      : checkpoint(open_checkpoint(model)),
        backend(backend_for(checkpoint, options, notes)),
        plan(plan_or_refuse(checkpoint, *backend, options)),
        tokenizer(load_tokenizer(checkpoint)),
        stop_loading(options.should_stop) {}

  Runner& loaded(const StopCheck& should_stop) {
    const auto either = [&] { return (should_stop && should_stop()) || (stop_loading && stop_loading()); };
    if (!runner) runner.emplace(*backend, checkpoint, plan, either);
    return *runner;
  }

  TokenIds encode(const TokenIds& ids) const { return ids; }

  // Encoding takes up to 16 bytes for each of text, which the plan has room for only in small amounts.
  void make_room_to_encode(size_t bytes) {
    if (runner && bytes > kMiB / 2) runner->shed_experts();
  }

  TokenIds encode(const RawText& raw) {
    make_room_to_encode(raw.text.size());
    TokenIds ids = tokenizer.encode(raw.text);
    const int32_t begin = begin_marker(tokenizer);
    if (ids.empty() || ids.front() != begin) ids.insert(ids.begin(), begin);
    return ids;
  }

  TokenIds encode(const Chat& chat) {
    size_t bytes = 0;
    for (const Message& message : chat.messages) bytes += message.content.size() + message.reasoning.size();
    make_room_to_encode(bytes);

    // The template comes in two forms, and the sizes with per-layer inputs have the one without the empty thought. A
    // checkpoint's own copy is not consulted, as many carry an outdated one.
    return render_chat(tokenizer, chat.messages, {}, {chat.think, checkpoint.config.per_layer_width == 0});
  }

  void check_prompt(std::span<const int32_t> ids) const {
    if (ids.empty()) fail(ErrorKind::usage, "the prompt has no tokens");
    for (const int32_t id : ids) {
      if (id < 0 || id >= checkpoint.config.vocabulary_size) {
        fail(ErrorKind::usage, "there is no token {}: this model's ids run from 0 to {}", id,
             checkpoint.config.vocabulary_size - 1);
      }
    }
    if (std::ssize(ids) > plan.context()) refuse_length(fmt::format("the prompt has {} tokens", ids.size()));
  }

  [[noreturn]] void refuse_length(const std::string& need) const {
    const bool can_grow = plan.context() < checkpoint.config.max_context;
    fail(ErrorKind::context, "{}, but the context of {} holds {}; shorten the prompt{}", need, checkpoint.path.string(),
         plan.context(), can_grow ? ", or raise --context and if need be the memory" : "");
  }

  // How many tokens the answer may have.
  int answer_limit(const Request& request, int prompt_tokens) const {
    if (request.max_tokens.value_or(0) < 0)
      fail(ErrorKind::usage, "the number of tokens to generate cannot be negative");
    const int room = plan.context() - prompt_tokens;
    const int needed = request.ignore_eos ? request.max_tokens.value_or(1) : 1;
    if (needed > room)
      refuse_length(fmt::format("the prompt has {} tokens and the answer needs {} more", prompt_tokens, needed));
    return std::min(room, request.max_tokens.value_or(room));
  }

  Checkpoint checkpoint;
  std::vector<std::string> notes;
  std::unique_ptr<Backend> backend;
  MemoryPlan plan;
  Tokenizer tokenizer;
  StopCheck stop_loading;
  std::optional<Runner> runner;
};

Engine::Engine(const std::filesystem::path& model, const Options& options)
    : state_(std::make_unique<State>(model, options)) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

void Engine::load() { state_->loaded({}); }
int Engine::vocabulary_size() const { return state_->checkpoint.config.vocabulary_size; }
int Engine::context() const { return state_->plan.context(); }
const std::vector<std::string>& Engine::notes() const { return state_->notes; }

std::vector<int32_t> Engine::prompt_ids(const Prompt& prompt) const {
  TokenIds ids = std::visit([&](const auto& form) { return state_->encode(form); }, prompt);
  state_->check_prompt(ids);
  return ids;
}

Reply Engine::generate(const Request& request, const EventHandler& on_event) {
  const Tokenizer& tokenizer = state_->tokenizer;
  const GenerationDefaults& defaults = state_->checkpoint.generation;
  Reply reply{.prompt_ids = prompt_ids(request.prompt), .finish_reason = FinishReason::length};
  const int prompt_tokens = static_cast<int>(reply.prompt_ids.size());
  const int limit = state_->answer_limit(request, prompt_tokens);
  Sampler sampler(request.sampling, defaults, state_->checkpoint.config,
                  joined(media_markers(tokenizer), defaults.suppressed_ids));
  const TokenIds stop_ids = request.ignore_eos ? TokenIds() : joined(stop_markers(tokenizer), defaults.stop_ids);
  ReplyBuilder builder(tokenizer, reply, request.ignore_eos ? std::vector<std::string>() : request.stop, on_event);

  Runner& runner = state_->loaded(request.should_stop);
  const int cached = runner.keep_prefix_of(reply.prompt_ids);
  Meter meter(runner);
  try {
    RunHooks hooks{request.should_stop, on_event};
    runner.read(std::span(reply.prompt_ids).subspan(cached), hooks);
    hooks.on_event = nullptr;
    while (std::ssize(reply.ids) < limit) {
      if (!reply.ids.empty()) runner.read({&reply.ids.back(), 1}, hooks);
      const int32_t id = reply.ids.emplace_back(runner.sample(sampler));
      if (reply.ids.size() == 1) meter.end_prompt(prompt_tokens - cached);
      if (std::ranges::count(stop_ids, id) > 0 || !builder.push(id)) {
        reply.finish_reason = FinishReason::stop;
        break;
      }
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::cancelled) throw;
    reply.finish_reason = FinishReason::cancelled;
  }
  builder.finish();

  const int generated = static_cast<int>(reply.ids.size());
  reply.stats = meter.finish(generated - 1);
  reply.stats.prompt_tokens = prompt_tokens;
  reply.stats.cached_tokens = cached;
  reply.stats.generated_tokens = generated;
  if (on_event) on_event(Done{reply});
  return reply;
}

void Engine::trace(std::span<const int32_t> ids, const LogitsHandler& on_logits, const StopCheck& should_stop) {
  state_->check_prompt(ids);
  Runner& runner = state_->loaded(should_stop);
  runner.clear();
  std::vector<float> row(vocabulary_size());
  runner.read(ids, {should_stop}, [&](Tensor logits) {
    for (int i = 0; i < logits.rows; ++i) {
      state_->backend->read(row.data(), logits.row(i), row.size() * sizeof(float));
      for (float& logit : row) logit = soft_cap(logit, state_->checkpoint.config.logit_cap);
      on_logits(row);
    }
  });
}

Stats Engine::bench(const Benchmark& benchmark, const EventHandler& on_event) {
  const auto load = [&]() -> Runner& { return state_->loaded(benchmark.should_stop); };
  return run_benchmark(benchmark, state_->checkpoint, context(), load, on_event);
}

}  // namespace gemlet
