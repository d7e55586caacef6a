#include "gemlet/engine.h"

#include "engine/service.h"
#include "gemlet/locate.h"

namespace gemlet {

struct Engine::State : Service {
  using Service::Service;
};

Engine::Engine(const std::filesystem::path& model, const Options& options)
    : state_(std::make_unique<State>(open_checkpoint(locate_base(model)), with_own_adapter(model, options))) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

void Engine::load() { state_->load({}); }
void Engine::check_files() const { state_->setup().watch().check(); }
int Engine::vocabulary_size() const { return state_->setup().checkpoint().config.vocabulary_size; }
int Engine::hidden_size() const { return state_->setup().checkpoint().config.hidden_size; }
int Engine::embedding_size() const { return state_->setup().checkpoint().config.embedding_size; }
int Engine::layer_count() const { return state_->setup().checkpoint().config.layer_count(); }
int Engine::context() const { return state_->setup().plan().context(); }
const std::vector<std::string>& Engine::notes() const { return state_->setup().notes(); }

std::vector<int32_t> Engine::tokenize(std::string_view text) const { return state_->tokenizer().encode(text); }
std::string Engine::detokenize(std::span<const int32_t> ids) const { return state_->tokenizer().decode(ids); }

std::string Engine::token_bytes(int32_t id) const {
  std::string bytes;
  state_->tokenizer().append_bytes(id, bytes);
  return bytes;
}

std::vector<int32_t> Engine::prompt_ids(const Prompt& prompt, const StopCheck& should_stop,
                                        const MemoryAccount& account) const {
  return state_->encode(prompt, should_stop, account).ids;
}

std::shared_ptr<MemoryLedger> Engine::memory() const { return state_->memory(); }

Reply Engine::generate(const Request& request, const EventHandler& on_event) {
  return state_->generate(request, on_event);
}

Embeddings Engine::embed(const EmbeddingRequest& request) { return state_->embed(request); }

void Engine::trace(std::span<const int32_t> ids, const LogitsHandler& on_logits, const StopCheck& should_stop) {
  trace(TokenIds(ids.begin(), ids.end()), {.on_logits = on_logits, .should_stop = should_stop});
}

TokenIds Engine::trace(const Prompt& prompt, const Trace& trace) { return state_->trace(prompt, trace); }

Stats Engine::bench(const Benchmark& benchmark, const EventHandler& on_event) {
  return state_->bench(benchmark, on_event);
}

}  // namespace gemlet
