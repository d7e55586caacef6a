#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gemlet/error.h"
#include "gemlet/event.h"
#include "gemlet/options.h"
#include "gemlet/request.h"

namespace gemlet {

struct Benchmark {
  int prefill = 512;  // Tokens of prompt to time, from an empty cache; 0 to skip.
  int decode = 64;    // Tokens to generate; 0 to skip.
  int depth = 0;      // Tokens in the cache when decoding starts.

  // A CSV file of recorded expert choices, which stand in for the router's. Its own prompt and answer then set the
  // lengths.
  std::filesystem::path routing_trace;
  StopCheck should_stop;
};

// Receives the logits of the next position, after the soft cap.
using LogitsHandler = std::function<void(std::span<const float>)>;

// A model, ready to run. It serves one call at a time, and a call that throws leaves it ready for the next.
class Engine {
 public:
  // `model` is a folder or a GGUF file. This checks it and plans the memory. The weights are loaded by the first call
  // that needs them, once that call's own arguments have been checked, or earlier by `load`.
  explicit Engine(const std::filesystem::path& model, const Options& options = {});
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  // Loads the weights now, if they are not loaded yet.
  void load();

  Reply generate(const Request& request, const EventHandler& on_event = {});

  // The tokens that the model would read for this prompt. Throws if they do not fit the context.
  std::vector<int32_t> prompt_ids(const Prompt& prompt) const;

  // The logits at every position of `ids`, from the kernels that `generate` uses.
  void trace(std::span<const int32_t> ids, const LogitsHandler& on_logits, const StopCheck& should_stop = {});

  Stats bench(const Benchmark& benchmark, const EventHandler& on_event = {});

  int vocabulary_size() const;
  int context() const;

  // What the user should be told about this set-up, such as why a GPU is not in use.
  const std::vector<std::string>& notes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
