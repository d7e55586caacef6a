#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace gemlet {

// Speeds are tokens over wall time, after loading, with the head and sampling included.
struct Stats {
  std::string device;   // "cpu" or "cuda"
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
};

enum class FinishReason { stop, length, cancelled };

struct Reply {
  std::vector<int32_t> prompt_ids;
  std::vector<int32_t> ids;  // Every sampled token, the stop token too.
  std::string text;
  std::string reasoning;
  FinishReason finish_reason = FinishReason::stop;
  Stats stats;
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

struct Done {
  const Reply& reply;
};

using Event = std::variant<Progress, ReasoningDelta, TextDelta, Done>;
using EventHandler = std::function<void(const Event&)>;

}  // namespace gemlet
