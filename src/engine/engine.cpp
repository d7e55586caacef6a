#include "gemlet/engine.h"

#include "base/fail.h"
#include "engine/engine_state.h"
#include "engine/probing/benchmark.h"
#include "engine/probing/lone_prompt.h"
#include "gemlet/limits.h"
#include "gemlet/locate.h"
#include "text/markers.h"

namespace gemlet {
namespace {

Tokenizer load_tokenizer(const Checkpoint& checkpoint, Engine::State::ReadVocabulary read) {
  Vocabulary vocabulary = read(checkpoint.path);
  if (std::cmp_greater(vocabulary.pieces.size(), checkpoint.config.vocabulary_size)) {
    fail(ErrorKind::model,
         "{} has {} tokens, but the model has {}; use the tokenizer that came with it, or resize its "
         "embeddings for the tokens that were added",
         vocabulary.source.string(), vocabulary.pieces.size(), checkpoint.config.vocabulary_size);
  }
  return Tokenizer(std::move(vocabulary));
}

}  // namespace

Engine::State::State(Checkpoint checkpoint, const Options& options, ReadVocabulary read)
    : setup(std::move(checkpoint), options),
      ledgers(setup.placement().open_ledgers()),
      tokenizer(load_tokenizer(setup.checkpoint(), read)),
      token_index(tokenizer),
      media(setup.checkpoint(), setup.options(), setup.watch()),
      encoder(setup.checkpoint(), tokenizer, media),
      soft_tokens(media, setup.backend(), setup.options(), ledgers.host(), ledgers.device()) {
  if (const DraftSource& drafter = setup.drafter(); !drafter.off && drafter.assistant) {
    setup.watch().add(ModelWatch::Part::drafter, drafter.assistant->model.tensors);
  }
  if (options.keep_prompts) setup.watch().follow_writes();  // Only an engine that is kept has time between requests.
  if (config().embeds()) {
    const auto loaded = [this](const StopCheck& should_stop) -> Runner& {
      load(should_stop);
      return *runner;
    };
    embedder = std::make_unique<Embedder>(setup, ledgers, encoder, soft_tokens, turns, loaded);
  } else if (!options.cache_dir.empty()) {
    disk = std::make_unique<DiskCache>(setup, ledgers.host());
  }
}

// If any part fails to load, all of it is given up.
void Engine::State::load(const StopCheck& should_stop) {
  setup.watch().check();
  if (is_loaded) return;
  const StopCheck& stop_loading = setup.options().should_stop;
  const auto either = [&] { return (should_stop && should_stop()) || (stop_loading && stop_loading()); };
  const Turn turn(turns, either);
  if (is_loaded) return;
  ledgers.await_fixed(either);
  auto loaded = std::make_unique<Runner>(setup.backend(), setup, ledgers, &soft_tokens, either);
  setup.adapters().check_files();
  if (!embedder)
    loop = std::make_unique<EngineLoop>(setup, ledgers, *loaded, turns, disk.get(), tokenizer.find(kTurnOpen));
  runner = std::move(loaded);
  is_loaded = true;
}

EncodedPrompt Engine::State::encode(const Prompt& prompt, const StopCheck& should_stop,
                                    const MemoryAccount& account) const {
  setup.require_chat_model();
  EncodedPrompt text = encoder.encode(prompt, setup.plan().context(), should_stop, account);
  if (text.ids.empty()) fail(ErrorKind::usage, "the prompt has no tokens");
  check_ids(text.ids);
  if (std::ssize(text.ids) > setup.plan().context()) refuse_length(std::ssize(text.ids), 0);
  text.adapter = setup.adapters().choose();
  return text;
}

uint64_t Engine::State::check_prompt(const EncodedPrompt& text, const MemoryAccount& account) const {
  if (!outside) return check_prompt_memory(text, account, setup.plan(), ledgers, soft_tokens);
  outside->check(text);
  return 0;
}

void Engine::State::check_ids(std::span<const int32_t> ids) const {
  for (const int32_t id : ids) {
    if (id < 0 || id >= config().vocabulary_size) {
      fail(ErrorKind::usage, "there is no token {}: this model's ids run from 0 to {}", id,
           config().vocabulary_size - 1);
    }
  }
}

void Engine::State::refuse_length(int64_t prompt_tokens, int answer_tokens) const {
  const int context = setup.plan().context();
  const std::string answer = answer_tokens > 0 ? fmt::format(" and the answer needs {} more", answer_tokens) : "";
  const char* remedy = context < config().max_context ? ", or raise --context and if need be the memory"
                       : outside                      ? ", or use graphs that were made for a longer context"
                                                      : "";
  throw ContextError(fmt::format("the prompt has {} tokens{}, but the context holds {}; shorten the prompt{}",
                                 prompt_tokens, answer, context, remedy),
                     prompt_tokens, answer_tokens);
}

Engine::Engine(const std::filesystem::path& model, const Options& options)
    : state_(std::make_unique<State>(open_checkpoint(locate_base(model)), with_own_adapter(model, options))) {}
Engine::Engine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

void Engine::load() { state_->load({}); }
void Engine::check_files() const { state_->setup.watch().check(); }
int Engine::vocabulary_size() const { return state_->config().vocabulary_size; }
int Engine::hidden_size() const { return state_->config().hidden_size; }
int Engine::embedding_size() const { return state_->config().embedding_size; }
int Engine::layer_count() const { return state_->config().layer_count(); }
int Engine::context() const { return state_->setup.plan().context(); }
int Engine::parallel() const { return state_->setup.plan().parallel(); }
const std::vector<std::string>& Engine::notes() const { return state_->setup.notes(); }
std::shared_ptr<MemoryLedger> Engine::memory() const { return state_->ledgers.host().shared_from_this(); }

std::vector<int32_t> Engine::tokenize(std::string_view text) const { return state_->tokenizer.encode(text); }
std::string Engine::detokenize(std::span<const int32_t> ids) const { return state_->tokenizer.decode(ids); }

std::string Engine::token_bytes(int32_t id) const {
  std::string bytes;
  state_->tokenizer.append_bytes(id, bytes);
  return bytes;
}

std::vector<int32_t> Engine::prompt_ids(const Prompt& prompt, const StopCheck& should_stop,
                                        const MemoryAccount& account) const {
  const MemoryAccount own = state_->account_or_new(account);
  if (const auto* raw = std::get_if<RawText>(&prompt); state_->embedder && raw) {
    return state_->embedder->ids_of({raw->text, raw->media}, should_stop, own);
  }
  EncodedPrompt text = state_->encode(prompt, should_stop, own);
  if (!text.media.empty()) state_->check_prompt(text, own);
  return std::move(text.ids);
}

Embeddings Engine::embed(const EmbeddingRequest& request) {
  if (!state_->embedder) {
    fail(ErrorKind::usage, "this is a chat model, which gives no embeddings; use the model embeddinggemma");
  }
  check_files();
  Embeddings result = state_->embedder->embed(request, state_->account_or_new(request.account));
  check_files();
  return result;
}

void Engine::trace(std::span<const int32_t> ids, const LogitsHandler& on_logits, const StopCheck& should_stop) {
  trace(TokenIds(ids.begin(), ids.end()), {.on_logits = on_logits, .should_stop = should_stop});
}

TokenIds Engine::trace(const Prompt& prompt, const Trace& trace) {
  State& state = *state_;
  const MemoryAccount account = state.account_or_new({});
  TokenIds ids;
  if (const auto* raw = std::get_if<RawText>(&prompt); state.embedder && raw && !trace.on_logits) {
    ids = state.embedder->trace({raw->text, raw->media}, trace, account);
  } else {
    EncodedPrompt text = state.encode(prompt, trace.should_stop, account);
    state.check_prompt(text, account);
    state.load(trace.should_stop);
    Turn turn(state.turns, trace.should_stop);
    while (!text.media.empty() && state.soft_tokens.is_at_work()) {
      turn.stand_aside([] { std::this_thread::sleep_for(kStopInterval); });
    }
    ids = text.ids;
    if (state.outside) {
      state.outside->trace(std::move(text), trace);
    } else {
      run_trace(*state.runner, std::move(text), state.config(), state.setup.plan().prefill_chunk(), trace);
    }
  }
  check_files();
  return ids;
}

Stats Engine::bench(const Benchmark& benchmark, const EventHandler& on_event) {
  state_->setup.require_chat_model();
  if (state_->outside) fail(ErrorKind::usage, "an outside decoder has no benchmark; a reply has its speeds");
  std::optional<Turn> turn;
  const auto load = [&]() -> Runner& {
    state_->load(benchmark.should_stop);
    turn.emplace(state_->turns, benchmark.should_stop);
    return *state_->runner;
  };
  return run_benchmark(benchmark, state_->setup, load, on_event);
}

}  // namespace gemlet
