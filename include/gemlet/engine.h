#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gemlet/embedding.h"
#include "gemlet/error.h"
#include "gemlet/event.h"
#include "gemlet/options.h"
#include "gemlet/request.h"

namespace gemlet {

struct Benchmark {
  int prefill = 512;  // Tokens of prompt to time, from an empty cache; 0 to skip.
  int decode = 64;    // Tokens to generate; 0 to skip.
  int depth = 0;      // Tokens in the cache when decoding starts.
  int rows = 1;       // Tokens in each step of decoding, as when drafts are checked; up to 8.

  // A CSV file of recorded expert choices, which stand in for the router's. Its own prompt and answer then set the
  // lengths.
  std::filesystem::path routing_trace;
  StopCheck should_stop;

  int sequences = 1;  // That decode together, each with `rows` in a step. It may not exceed Options::parallel.
};

// Receives the logits of the next position, after the soft cap.
using LogitsHandler = std::function<void(std::span<const float>)>;

// Some rows of one stage of the model, such as "layers.4.self_attn.k_norm".
struct StageRows {
  std::string_view name;
  int first_position = 0;  // In the prompt; or for a tower, among all the rows that the prompt gives that stage.
  int width = 0;
  std::span<const float> values;  // [rows, width]
};

// What to observe while a prompt is read.
struct Trace {
  LogitsHandler on_logits;
  int first_logits = 0;                                    // Positions before this one get none.
  std::function<bool(std::string_view name)> wants_stage;  // Unset for none.
  std::function<void(const StageRows&)> on_stage;          // Called in running order within each chunk.
  StopCheck should_stop;
};

// A model, ready to run. A call that throws leaves it ready for the next.
//
// Any number of threads may call it at once. Up to Options::parallel of their requests share each pass through the
// model, which runs on a thread of its own. A request's events come on the thread that made it, and so does the asking
// of its `should_stop`. A handler may be slow, or make another request: that holds up only its own.
class Engine {
 public:
  // `model` is a folder, a GGUF file, or the folder of an adapter whose model is on this machine. This checks it and
  // plans the memory. The weights are loaded by the first call that needs them, once that call's own arguments have
  // been checked, or earlier by `load`.
  explicit Engine(const std::filesystem::path& model, const Options& options = {});
  struct State;
  explicit Engine(std::unique_ptr<State> state);  // For gemlet's own tests.
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  // Loads the weights now, if they are not loaded yet.
  void load();

  // Throws a `model` error if the model's files have been written to since they were opened. From then on every call
  // that needs the weights throws it too. A file that was deleted, or replaced by a rename, goes on serving as it was.
  void check_files() const;

  Reply generate(const Request& request, const EventHandler& on_event = {});

  // For an embedding model, which can do this but not generate. Many inputs share each pass through the model, and
  // callers take turns by the pass. An input longer than the context is refused; all those without media are checked
  // before any is run.
  Embeddings embed(const EmbeddingRequest& request);

  // The tokens that the model would read for this prompt. Throws if they do not fit the context.
  std::vector<int32_t> prompt_ids(const Prompt& prompt, const StopCheck& should_stop = {},
                                  const MemoryAccount& account = {}) const;

  // The logits at every position of `ids`, from the kernels that `generate` uses.
  void trace(std::span<const int32_t> ids, const LogitsHandler& on_logits, const StopCheck& should_stop = {});

  // Returns the tokens that were read. An embedding model takes a RawText, as `embed` would, and has no logits.
  TokenIds trace(const Prompt& prompt, const Trace& trace);

  Stats bench(const Benchmark& benchmark, const EventHandler& on_event = {});

  // No <bos> is added, and a marker that the text spells out, such as "<|turn>", becomes its token.
  std::vector<int32_t> tokenize(std::string_view text) const;
  std::string detokenize(std::span<const int32_t> ids) const;
  std::string token_bytes(int32_t id) const;  // Not always whole characters.

  int vocabulary_size() const;
  int hidden_size() const;
  int embedding_size() const;  // 0 for a model that generates.
  int layer_count() const;
  int context() const;
  int parallel() const;

  // The ledger of the host's memory. A caller can count its own buffers in it.
  std::shared_ptr<MemoryLedger> memory() const;

  // What the user should be told about this set-up, such as why a GPU is not in use.
  const std::vector<std::string>& notes() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
