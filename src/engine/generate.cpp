// Engine::generate, all of which runs on the caller's thread: it checks a request, submits it, and builds the reply.
#include <cmath>

#include "base/fail.h"
#include "engine/engine_state.h"
#include "engine/reply_builder.h"
#include "gemlet/limits.h"
#include "text/markers.h"

namespace gemlet {
namespace {

constexpr uint64_t kBytesPerToken = 32;      // Its id and its key, in lists that double as they grow.
constexpr int kTokensAtOnce = 1024;          // Their memory is reserved well ahead of the model.
constexpr uint64_t kDiskBytes = 256 * kKiB;  // For reading or writing a file of the prompt cache.

TokenIds joined(TokenIds first, const TokenIds& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// How many tokens the answer may have.
int answer_limit(const Engine::State& engine, const Request& request, int prompt_tokens) {
  if (request.max_tokens.value_or(0) < 0) fail(ErrorKind::usage, "the number of tokens to generate cannot be negative");
  const int room = engine.setup.plan().context() - prompt_tokens;
  const int needed = request.ignore_eos || request.max_tokens == 0 ? request.max_tokens.value_or(1) : 1;
  if (needed > room) engine.refuse_length(prompt_tokens, needed);
  return std::min(room, request.max_tokens.value_or(room));
}

std::unique_ptr<Generation> make_generation(const Engine::State& engine, const Request& request,
                                            const MemoryAccount& account) {
  engine.setup.require_chat_model();
  if (request.top_logprobs.value_or(0) < 0 || request.top_logprobs.value_or(0) > kMostTopLogprobs) {
    fail(ErrorKind::usage, "top_logprobs must be between 0 and {}", kMostTopLogprobs);
  }
  if (request.score_all_tokens && !request.top_logprobs) fail(ErrorKind::usage, "score_all_tokens needs top_logprobs");
  const GenerationDefaults& defaults = engine.setup.checkpoint().generation;
  TokenIds stop_ids = request.ignore_eos ? TokenIds() : joined(stop_markers(engine.tokenizer), defaults.stop_ids);
  const auto is_usual = [&](int32_t id) { return std::ranges::count(stop_ids, id) > 0; };
  if (!request.schema.empty() && !std::ranges::all_of(request.stop_ids, is_usual)) {
    fail(ErrorKind::usage, "more stop tokens would cut an answer off inside its schema; give one or the other");
  }
  engine.check_ids(request.stop_ids);
  Sampler sampler(request.sampling, defaults, engine.config(),
                  joined(media_markers(engine.tokenizer), defaults.suppressed_ids));
  EncodedPrompt text = engine.encode(request.prompt, request.should_stop, account);
  text.adapter = engine.setup.adapters().choose(request.lora);
  const int limit = answer_limit(engine, request, static_cast<int>(text.ids.size()));
  Guide guide(engine.tokenizer, engine.token_index, request, text.ids, stop_ids, account);

  auto generation = std::make_unique<Generation>(std::move(text), limit, std::move(sampler), std::move(guide));
  generation->account = account;
  generation->scores_prompt = request.score_all_tokens;
  generation->is_seeded = request.sampling.seed.has_value();
  generation->stop_ids = joined(std::move(stop_ids), request.stop_ids);
  generation->top_logprobs = request.top_logprobs;
  return generation;
}

// What a generation holds whatever its length: its sampler's lists, and what may wait in its mailbox.
uint64_t state_bytes(const Engine::State& engine, const Generation& generation) {
  const int unread = 2 * Sequence::kMostBacklog +
                     (generation.scores_prompt ? std::min(generation.length(), engine.setup.plan().step_rows()) : 0);
  return generation.sampler.bytes() +
         unread * (sizeof(Output) + sizeof(TokenScore) * generation.top_logprobs.value_or(0)) +
         sizeof(float) * engine.config().hidden_size + (engine.disk ? kDiskBytes : 0);
}

// Turns a generation's outputs into events and a reply, as they come.
class Reader {
 public:
  Reader(Engine::State& engine, const Request& request, Generation& generation, const EventHandler& on_event)
      : engine_(engine),
        request_(request),
        generation_(generation),
        on_event_(on_event),
        state_bytes_(state_bytes(engine, generation)),
        memory_(generation.account, "this request's tokens"),
        reply_{.prompt_ids = generation.text.ids},
        builder_(engine.tokenizer, request, reply_, on_event, generation.account) {
    reserve_tokens();
  }

  void emit(const Event& event) const {
    if (on_event_) on_event_(event);
  }

  Reply read() {
    if (generation_.scores_prompt) add_score({{.id = reply_.prompt_ids.front(), .logprob = NAN}});
    engine_.loop->submit(generation_);
    std::optional<Finished> finished;
    while (!finished) {
      std::deque<Output> outputs = generation_.mailbox.take();
      if (Finished* last = outputs.empty() ? nullptr : std::get_if<Finished>(&outputs.back())) {
        finished = std::move(*last);
        outputs.pop_back();
      }
      if (!finished || !outputs.empty()) receive(outputs);
    }
    if (error_) std::rethrow_exception(error_);
    if (finished->error && !met_stop_text_ && !was_stopped_) std::rethrow_exception(finished->error);
    return finish(*std::move(finished));
  }

 private:
  // The loop may be some tokens ahead. Once the request is withdrawn, those count for nothing.
  void receive(std::deque<Output>& outputs) noexcept {
    if (generation_.is_withdrawn) return;
    int tokens = 0;
    try {
      const auto goes_on = [&] {
        was_stopped_ = !met_stop_text_ && request_.should_stop && request_.should_stop();
        return !was_stopped_ && !met_stop_text_;
      };
      outputs.empty() ? void(goes_on()) : engine_.setup.watch().check();
      for (auto output = outputs.begin(); output != outputs.end() && goes_on(); ++output) tokens += handle(*output);
    } catch (...) {
      error_ = std::current_exception();
    }
    generation_.is_withdrawn = error_ || was_stopped_ || met_stop_text_;
    const bool was_paused = generation_.backlog.fetch_sub(tokens) >= Sequence::kMostBacklog;
    if (generation_.is_withdrawn || was_paused) engine_.loop->wake();
  }

  // Returns how much of the backlog that was.
  int handle(Output& output) {
    if (const auto* progress = std::get_if<Progress>(&output)) emit(progress_.emplace(*progress));
    if (const auto* warning = std::get_if<std::string>(&output)) emit(Warning{*warning});
    if (auto* scores = std::get_if<PromptScores>(&output)) {
      for (TokenLogprobs& score : *scores) add_score(std::move(score));
      return static_cast<int>(scores->size());
    }
    auto* picked = std::get_if<Picked>(&output);
    if (!picked) return 0;
    if (reply_.ids.empty() && progress_) emit(Progress{progress_->total, progress_->total});
    reply_.ids.push_back(picked->id);
    if (reply_.ids.size() % kTokensAtOnce == 0) reserve_tokens();
    if (picked->logprobs && picked->is_stop) add_score(*std::move(picked->logprobs));
    if (picked->logprobs && !picked->is_stop) spell(*picked->logprobs);
    met_stop_text_ = !picked->is_stop && !builder_.push(picked->id, std::move(picked->logprobs));
    return 1;
  }

  void reserve_tokens() {
    const size_t answer = std::min<size_t>(reply_.ids.size() + size_t{2} * kTokensAtOnce, generation_.limit);
    memory_.resize(state_bytes_ + kBytesPerToken * (reply_.prompt_ids.size() + answer), request_.should_stop);
  }

  void spell(TokenLogprobs& logprobs) const {
    const auto spell_one = [&](TokenScore& score) {
      if (score.id < engine_.tokenizer.size()) engine_.tokenizer.append_bytes(score.id, score.bytes);
    };
    spell_one(logprobs.chosen);
    std::ranges::for_each(logprobs.top, spell_one);
  }

  void add_score(TokenLogprobs logprobs) {
    spell(logprobs);
    builder_.add_score(std::move(logprobs));
  }

  Reply finish(Finished finished) {
    builder_.finish();
    FinishReason& reason = reply_.finish_reason;
    reason = met_stop_text_ ? FinishReason::stop : was_stopped_ ? FinishReason::cancelled : finished.reason;
    if (reason == FinishReason::stop && builder_.has_broken_call()) {
      const bool was_cut = std::ranges::count(request_.stop_ids, reply_.ids.back()) > 0;
      reason = was_cut ? FinishReason::length : FinishReason::repetition;
    } else if (reason == FinishReason::stop && !reply_.tool_calls.empty()) {
      reason = FinishReason::tool_calls;
    }
    reply_.stats = std::move(finished.stats);
    reply_.stats.generated_tokens = static_cast<int>(reply_.ids.size());
    emit(Done{reply_});
    return std::move(reply_);
  }

  Engine::State& engine_;
  const Request& request_;
  Generation& generation_;
  const EventHandler& on_event_;
  uint64_t state_bytes_;
  Reservation memory_;
  Reply reply_;
  ReplyBuilder builder_;

  std::optional<Progress> progress_;
  bool met_stop_text_ = false;
  bool was_stopped_ = false;
  std::exception_ptr error_;  // From a handler, or from this thread's own work.
};

// A handler that makes a request waits for it, so to the ledger the two must be one, or each might wait for the other.
class NestedAccount {
 public:
  NestedAccount(const Engine::State& engine, const MemoryAccount& given) : outer_(std::exchange(innermost, this)) {
    ledger_ = &engine.ledgers.host();
    const bool is_nested = !given && outer_ && outer_->ledger_ == ledger_;
    account = is_nested ? outer_->account : engine.account_or_new(given);
  }
  NestedAccount(const NestedAccount&) = delete;
  NestedAccount& operator=(const NestedAccount&) = delete;
  ~NestedAccount() { innermost = outer_; }

  MemoryAccount account;

 private:
  static inline thread_local const NestedAccount* innermost = nullptr;
  const NestedAccount* outer_;
  const MemoryLedger* ledger_;
};

}  // namespace

Reply Engine::generate(const Request& request, const EventHandler& on_event) {
  State& engine = *state_;
  check_files();  // Before the request is accepted, so that a stream gets its status.
  const NestedAccount scope(engine, request.account);
  const std::unique_ptr<Generation> generation = make_generation(engine, request, scope.account);
  Reader reader(engine, request, *generation, on_event);
  generation->extra_bytes = engine.check_prompt(generation->text, scope.account);
  reader.emit(Accepted{generation->prompt_tokens});

  engine.load(request.should_stop);
  if (engine.disk) {
    std::vector<std::string> warnings;
    const auto warn = [&](std::string text) { warnings.push_back(std::move(text)); };
    generation->stored = engine.disk->find(generation->text, generation->reusable_keys(), warn);
    for (const std::string& warning : warnings) reader.emit(Warning{warning});
  }
  return reader.read();
}

}  // namespace gemlet
