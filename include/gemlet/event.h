#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gemlet/chat.h"

namespace gemlet {

// Speeds are tokens over wall time, after loading, with the head and sampling included.
struct Stats {
  std::string device;   // "cpu", "cuda" or "vulkan"
  std::string kernels;  // Such as "avx2, 8 threads", or the card's name.
  int prompt_tokens = 0;
  int cached_tokens = 0;  // Of the prompt, those that an earlier request had left in the cache.
  int generated_tokens = 0;
  double prefill_tps = 0;
  double decode_tps = 0;
  uint64_t peak_rss_bytes = 0;
  uint64_t kv_bytes = 0;
  std::optional<uint64_t> gpu_bytes;  // What the engine holds on the card.

  // Set while experts are streamed.
  std::optional<double> expert_hit_rate;      // While decoding; 0 to 1.
  std::optional<uint64_t> disk_read_bytes;    // Of experts, for the prompt and the answer.
  std::optional<uint64_t> decode_read_bytes;  // The part of that which decoding asked for.
  std::optional<int> expert_slots;

  // Set while a drafter is in use: the tokens that it proposed, and those of them that the model went on to choose.
  std::optional<int> drafted;
  std::optional<int> accepted;

  // Set if the CPU computed experts for a GPU while decoding: their share of all that were chosen.
  std::optional<double> expert_cpu_rate;
  std::optional<int> cpu_layers;  // Set for a model that is split: the layers that the CPU had at the end.
};

enum class FinishReason {
  stop,
  length,
  cancelled,
  tool_calls,  // The model waits for the results.
  repetition,  // Held to a schema, it fell into a loop or a dead end and was stopped. The answer is incomplete.
};

struct TokenScore {
  int32_t id = 0;
  std::string bytes;  // Not always whole characters.
  float logprob = 0;  // As the model gives it, before any sampling setting.
};

struct TokenLogprobs {
  TokenScore chosen;
  std::vector<TokenScore> top;  // Likeliest first.
};

struct Reply {
  std::vector<int32_t> prompt_ids;
  std::vector<int32_t> ids;  // Every sampled token, the stop token too.
  std::string text;
  std::string reasoning;
  FinishReason finish_reason = FinishReason::stop;
  Stats stats;

  std::vector<ToolCall> tool_calls;     // Without ids, which are the caller's to give.
  std::string stop_text;                // The stop string that ended the answer, if one did.
  int reasoning_tokens = 0;             // Of `ids`.
  std::vector<TokenLogprobs> logprobs;  // If asked for: one for each token of `text`.
};

// The first event: the request has been checked, and waits its turn.
struct Accepted {
  int prompt_tokens = 0;
};

// How much of the prompt has been read. It moves after each layer, so `done` is a share of the work, not a position.
struct Progress {
  int done = 0;
  int total = 0;
};

// The next piece of the model's thoughts, or of its answer: whole UTF-8 characters, valid during the call.
struct ReasoningDelta {
  std::string_view text;
};
struct TextDelta {
  std::string_view text;
};

// A whole call, once the model has finished writing it.
struct ToolCalled {
  const ToolCall& call;
};

// Comes before the text of its token.
struct TokenScored {
  const TokenLogprobs& logprobs;
};

// Something that went wrong without harming the answer, such as a damaged file in the cache folder.
struct Warning {
  std::string_view text;
};

struct Done {
  const Reply& reply;
};

using Event = std::variant<Progress, ReasoningDelta, TextDelta, Done, Accepted, ToolCalled, TokenScored, Warning>;
using EventHandler = std::function<void(const Event&)>;

}  // namespace gemlet
