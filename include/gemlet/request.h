#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gemlet/chat.h"
#include "gemlet/memory.h"
#include "gemlet/options.h"

namespace gemlet {

enum class ToolChoice { automatic, none, required };

struct Chat {
  std::vector<Message> messages;
  bool think = false;  // Let the model reason before it answers.

  std::vector<Tool> tools;  // A call always fits its tool's schema.
  ToolChoice tool_choice = ToolChoice::automatic;
  std::vector<std::string> allowed_tools;  // The names of those that may be called now; empty for all.
  bool parallel_tool_calls = true;

  bool continue_last = false;      // The last message is the start of the assistant's answer, which goes on from there.
  bool preserve_thinking = false;  // Reasoning that led to a call stays in the prompt after the user's next message.
};

// Text to be continued. It gets one <bos> in front, and any marker in it, such as "<|turn>", counts as that token.
struct RawText {
  std::string text;
  std::vector<Media> media;
};

// Exactly these tokens.
using TokenIds = std::vector<int32_t>;

using Prompt = std::variant<Chat, RawText, TokenIds>;

// What is left unset comes from the checkpoint.
struct Sampling {
  std::optional<float> temperature;     // 0 always takes the likeliest token.
  std::optional<int> top_k;             // 0 for no limit.
  std::optional<float> top_p;           // 1 for no limit.
  std::optional<float> min_p;           // Relative to the likeliest token; 0 for no limit.
  std::optional<float> repeat_penalty;  // 1 for none.
  int repeat_window = 64;               // How many of the latest tokens the penalty applies to.
  std::optional<uint64_t> seed;         // Unset, each request gets a fresh one.

  float presence_penalty = 0;           // Taken off the logit of each token that the answer already has.
  float frequency_penalty = 0;          // Taken off once for each time that it has it.
  std::map<int32_t, float> logit_bias;  // Added to these tokens' logits.
};

// The next piece of a tool call that the model is still writing. The texts are valid during the call.
struct CallDelta {
  std::string_view name;       // Set in the first piece of each call.
  std::string_view arguments;  // Whole characters and escapes. The pieces add up to ToolCall::arguments.

  // Set in the last piece of a call that was cut off or is malformed: all that the model wrote of it. Its arguments are
  // then not valid JSON, and no ToolCalled follows.
  std::string_view broken_text;
};

struct Request {
  Prompt prompt;
  Sampling sampling;
  std::optional<int> max_tokens;  // Unset, until the model stops or the context is full.
  std::vector<std::string> stop;  // The answer ends before the first of these, unless it has a schema.
  bool ignore_eos = false;        // Exactly `max_tokens`: neither a stop token nor a stop string ends the answer.
  StopCheck should_stop;          // Ends it with FinishReason::cancelled; or, during loading, with an error.

  std::string schema;                  // A JSON Schema, as text, that the answer must fit. Reasoning stays free.
  std::optional<int> thinking_budget;  // Reasoning is ended after this many tokens.
  std::optional<int> top_logprobs;     // Report each token's log-probability, and this many likeliest ones (up to 20).

  // With `top_logprobs`: report every token of the prompt and then of Reply::ids, and not only those of the text. The
  // first has a log-probability of NaN. No earlier prompt is reused.
  bool score_all_tokens = false;

  TokenIds stop_ids;  // More tokens that end the answer. Not with a schema.

  // Follows each call as it is written, in order with the events. A broken call that it has been told of is left out of
  // the reply's text.
  std::function<void(const CallDelta&)> on_call_delta;

  // One of Options::named_loras, or "" for the model alone. Unset, Options::lora applies.
  std::optional<std::string> lora;

  // Of Engine::memory, for a caller that holds memory for this request itself. Unset, the request gets a new one.
  MemoryAccount account;
};

}  // namespace gemlet
