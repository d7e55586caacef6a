#include "engine/service.h"

#include <cmath>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "engine/probing/benchmark.h"
#include "engine/probing/lone_prompt.h"
#include "engine/reply_builder.h"
#include "gemlet/limits.h"
#include "text/markers.h"

namespace gemlet {
namespace {

const MemoryPlan& plan_or_refuse(const Setup& setup) {
  if (!setup.plan().refusal().empty()) throw Error(ErrorKind::memory, setup.plan().refusal());
  return setup.plan();
}

Tokenizer load_tokenizer(const Checkpoint& checkpoint, Service::ReadVocabulary read) {
  Vocabulary vocabulary = read(checkpoint.path);
  if (std::cmp_greater(vocabulary.pieces.size(), checkpoint.config.vocabulary_size)) {
    fail(ErrorKind::model,
         "{} has {} tokens, but the model has {}; use the tokenizer that came with it, or resize its "
         "embeddings for the tokens that were added",
         vocabulary.source.string(), vocabulary.pieces.size(), checkpoint.config.vocabulary_size);
  }
  return Tokenizer(std::move(vocabulary));
}

std::vector<int32_t> joined(std::vector<int32_t> first, const std::vector<int32_t>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void spell(TokenLogprobs& logprobs, const Tokenizer& tokenizer) {
  const auto spell_one = [&](TokenScore& score) {
    if (score.id < tokenizer.size()) tokenizer.append_bytes(score.id, score.bytes);
  };
  spell_one(logprobs.chosen);
  std::ranges::for_each(logprobs.top, spell_one);
}

}  // namespace

Service::Service(Checkpoint checkpoint, const Options& options, ReadVocabulary read)
    : setup_(std::move(checkpoint), options),
      checkpoint_(setup_.checkpoint()),
      plan_(plan_or_refuse(setup_)),
      tokenizer_(load_tokenizer(checkpoint_, read)),
      token_index_(tokenizer_),
      media_(checkpoint_, setup_.options(), setup_.watch()),
      encoder_(checkpoint_, tokenizer_, media_),
      soft_tokens_(media_, setup_.backend(), setup_.options()),
      scheduler_([this](std::span<Job* const> arrivals) {
        for (Job* job : arrivals) batch_->add(*job);
        batch_->turn();
      }) {
  const auto spare = static_cast<uint64_t>(plan_.spare_bytes(plan_.step_rows()));
  ledger_ = MemoryLedger::make(plan_.budget().bytes, std::max(8 * kMiB, spare / 3));
  fixed_ = Reservation(*ledger_, MemoryLedger::Use::fixed);
  fixed_.resize(plan_.budget().bytes - spare);
  if (const DraftSource& drafter = setup_.drafter(); !drafter.off && drafter.assistant) {
    setup_.watch().add(ModelWatch::Part::drafter, drafter.assistant->model.tensors);
  }
  if (options.keep_prompts) setup_.watch().follow_writes();  // Only an engine that is kept has time between requests.
  if (checkpoint_.config.embeds()) {
    embedder_ = std::make_unique<Embedder>(setup_, encoder_, soft_tokens_);
  } else if (!options.cache_dir.empty()) {
    PromptStore::prepare(options.cache_dir);
  }
}

Embeddings Service::embed(const EmbeddingRequest& request) {
  if (!embedder_)
    fail(ErrorKind::usage, "this is a chat model, which gives no embeddings; use the model embeddinggemma");
  setup_.watch().check();
  Embeddings result = embedder_->embed(request);
  setup_.watch().check();
  return result;
}

Runner& Service::loaded(const StopCheck& should_stop) {
  setup_.watch().check();
  if (is_loaded_) return *runner_;
  const StopCheck& stop_loading = setup_.options().should_stop;
  const auto either = [&] { return (should_stop && should_stop()) || (stop_loading && stop_loading()); };
  runner_ = std::make_unique<Runner>(setup_.backend(), checkpoint_, plan_, setup_.options(), &soft_tokens_, set_aside_,
                                     either);
  setup_.adapters().check_files();
  batch_ = std::make_unique<Batch>(setup_, *runner_, tokenizer_.find(kTurnOpen),
                                   [this](Job& job, Output output) { scheduler_.post(job, std::move(output)); });
  is_loaded_ = true;
  return *runner_;
}

void Service::load(const StopCheck& should_stop) {
  setup_.watch().check();
  if (embedder_) return embedder_->load(should_stop);
  if (!is_loaded_) scheduler_.exclusively([&] { loaded(should_stop); });
}

EncodedPrompt Service::encode(const Prompt& prompt, const StopCheck& should_stop, const MemoryAccount& account) {
  if (const auto* raw = std::get_if<RawText>(&prompt); embedder_ && raw) {
    return {embedder_->ids_of({raw->text, raw->media}, should_stop)};
  }
  setup_.require_chat_model();
  EncodedPrompt text =
      encoder_.encode(prompt, plan_.context(), should_stop, account ? account : ledger_->open_account());
  check_prompt(text.ids);
  if (is_loaded_ && !text.media.empty()) scheduler_.exclusively([&] { runner_->check_media_fit(text); });
  text.adapter = setup_.adapters().choose();
  return text;
}

Job Service::make_job(const Request& request, const MemoryAccount& account) {
  setup_.require_chat_model();
  if (request.top_logprobs.value_or(0) < 0 || request.top_logprobs.value_or(0) > kMostTopLogprobs) {
    fail(ErrorKind::usage, "top_logprobs must be between 0 and {}", kMostTopLogprobs);
  }
  if (request.score_all_tokens && !request.top_logprobs) fail(ErrorKind::usage, "score_all_tokens needs top_logprobs");
  const GenerationDefaults& defaults = checkpoint_.generation;
  TokenIds stop_ids = request.ignore_eos ? TokenIds() : joined(stop_markers(tokenizer_), defaults.stop_ids);
  const auto is_usual = [&](int32_t id) { return std::ranges::count(stop_ids, id) > 0; };
  if (!request.schema.empty() && !std::ranges::all_of(request.stop_ids, is_usual)) {
    fail(ErrorKind::usage, "more stop tokens would cut an answer off inside its schema; give one or the other");
  }
  check_ids(request.stop_ids);
  Sampler sampler(request.sampling, defaults, checkpoint_.config,
                  joined(media_markers(tokenizer_), defaults.suppressed_ids));
  EncodedPrompt text = encode(request.prompt, request.should_stop, account);
  text.adapter = setup_.adapters().choose(request.lora);
  const int prompt_tokens = static_cast<int>(text.ids.size());
  const int limit = answer_limit(request, prompt_tokens);
  Guide guide(tokenizer_, token_index_, request, text.ids, stop_ids, account);
  return {std::move(text),      prompt_tokens,       limit,
          std::move(sampler),   std::move(guide),    joined(std::move(stop_ids), request.stop_ids),
          request.top_logprobs, request.should_stop, request.score_all_tokens};
}

void Service::check_ids(std::span<const int32_t> ids) const {
  for (const int32_t id : ids) {
    if (id < 0 || id >= checkpoint_.config.vocabulary_size) {
      fail(ErrorKind::usage, "there is no token {}: this model's ids run from 0 to {}", id,
           checkpoint_.config.vocabulary_size - 1);
    }
  }
}

void Service::check_prompt(std::span<const int32_t> ids) const {
  if (ids.empty()) fail(ErrorKind::usage, "the prompt has no tokens");
  check_ids(ids);
  if (std::ssize(ids) > plan_.context()) refuse_length(std::ssize(ids), 0);
}

void Service::refuse_length(int64_t prompt_tokens, int answer_tokens) const {
  const bool can_grow = plan_.context() < checkpoint_.config.max_context;
  const std::string answer = answer_tokens > 0 ? fmt::format(" and the answer needs {} more", answer_tokens) : "";
  throw ContextError(
      fmt::format("the prompt has {} tokens{}, but the context holds {}; shorten the prompt{}", prompt_tokens, answer,
                  plan_.context(), can_grow ? ", or raise --context and if need be the memory" : ""),
      prompt_tokens, answer_tokens);
}

// How many tokens the answer may have.
int Service::answer_limit(const Request& request, int prompt_tokens) const {
  if (request.max_tokens.value_or(0) < 0) fail(ErrorKind::usage, "the number of tokens to generate cannot be negative");
  const int room = plan_.context() - prompt_tokens;
  const int needed = request.ignore_eos || request.max_tokens == 0 ? request.max_tokens.value_or(1) : 1;
  if (needed > room) refuse_length(prompt_tokens, needed);
  return std::min(room, request.max_tokens.value_or(room));
}

Reply Service::generate(const Request& request, const EventHandler& on_event) {
  const auto emit = [&](const Event& event) {
    if (on_event) on_event(event);
  };
  setup_.watch().check();  // Before the request is accepted, so that a stream gets its status.
  const MemoryAccount account = request.account ? request.account : ledger_->open_account();
  Job job = make_job(request, account);
  Reply reply{.prompt_ids = job.text.ids};
  ReplyBuilder builder(tokenizer_, request, reply, on_event, account);
  emit(Accepted{job.prompt_tokens});
  load(request.should_stop);

  const auto add_score = [&](TokenLogprobs logprobs) {
    spell(logprobs, tokenizer_);
    builder.add_score(std::move(logprobs));
  };
  if (job.scores_all) add_score({{.id = job.text.ids.front(), .logprob = NAN}});

  std::optional<Progress> progress;
  bool met_stop_text = false;
  Finished finished = scheduler_.serve(job, [&](Output& output) {
    setup_.watch().check();
    if (const auto* read = std::get_if<Progress>(&output)) emit(progress.emplace(*read));
    if (const auto* warning = std::get_if<std::string>(&output)) emit(Warning{*warning});
    if (const auto* scores = std::get_if<PromptScores>(&output)) std::ranges::for_each(*scores, add_score);
    if (auto* picked = std::get_if<Picked>(&output)) {
      if (reply.ids.empty() && progress) emit(Progress{progress->total, progress->total});
      reply.ids.push_back(picked->id);
      if (picked->logprobs) spell(*picked->logprobs, tokenizer_);
      if (picked->logprobs && picked->is_stop) builder.add_score(*picked->logprobs);
      met_stop_text = !picked->is_stop && !builder.push(picked->id, std::move(picked->logprobs));
    }
    return !met_stop_text;
  });
  if (finished.error && !met_stop_text) std::rethrow_exception(finished.error);
  builder.finish();

  reply.finish_reason = met_stop_text ? FinishReason::stop : finished.reason;
  if (reply.finish_reason == FinishReason::stop && builder.has_broken_call()) {
    const bool was_cut = std::ranges::count(request.stop_ids, reply.ids.back()) > 0;
    reply.finish_reason = was_cut ? FinishReason::length : FinishReason::repetition;
  } else if (reply.finish_reason == FinishReason::stop && !reply.tool_calls.empty()) {
    reply.finish_reason = FinishReason::tool_calls;
  }
  reply.stats = std::move(finished.stats);
  reply.stats.generated_tokens = static_cast<int>(reply.ids.size());
  emit(Done{reply});
  return reply;
}

TokenIds Service::trace(const Prompt& prompt, const Trace& trace) {
  if (const auto* raw = std::get_if<RawText>(&prompt); embedder_ && raw && !trace.on_logits) {
    setup_.watch().check();
    TokenIds ids = embedder_->trace({raw->text, raw->media}, trace);
    setup_.watch().check();
    return ids;
  }
  setup_.require_chat_model();
  const EncodedPrompt text = encode(prompt, trace.should_stop);
  scheduler_.exclusively(
      [&] { run_trace(loaded(trace.should_stop), text, checkpoint_.config, plan_.prefill_chunk(), trace); });
  setup_.watch().check();
  return text.ids;
}

Stats Service::bench(const Benchmark& benchmark, const EventHandler& on_event) {
  setup_.require_chat_model();
  Stats stats;
  const auto load = [&]() -> Runner& { return loaded(benchmark.should_stop); };
  scheduler_.exclusively([&] { stats = run_benchmark(benchmark, setup_, load, on_event); });
  return stats;
}

}  // namespace gemlet
