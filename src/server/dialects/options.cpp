#include "server/dialects/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>

namespace gemlet::server {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxWarnings = 16;

// They say who asks or how the vendor should bill, store or cache. Those for a context that overflows never apply,
// since that is refused.
constexpr std::string_view kHarmless[] = {"access_programs",
                                          "anthropic_beta",
                                          "anthropic_version",
                                          "betas",
                                          "billing_policy",
                                          "cache_control",
                                          "cache_prompt",
                                          "client_metadata",
                                          "context_management",
                                          "diagnostics",
                                          "include",
                                          "inference_geo",
                                          "keep_alive",
                                          "max_tool_calls",
                                          "metadata",
                                          "model",
                                          "prediction",
                                          "prompt_cache_key",
                                          "prompt_cache_options",
                                          "prompt_cache_retention",
                                          "safety_identifier",
                                          "service_tier",
                                          "speed",
                                          "storage_routing",
                                          "store",
                                          "stream_options",
                                          "truncation",
                                          "user",
                                          "user_profile_id",
                                          "workspace_id"};

constexpr std::string_view kHostedTools[] = {"mcp_servers", "web_search_options"};

// Options of the vendors and of other servers that would change the answer. Null, false and empty never do.
struct Unsupported {
  std::string_view name;
  std::string_view neutral;  // Another value that changes nothing.
  std::string_view remedy = "leave it out";
};
constexpr std::string_view kUseFormat = "give a JSON Schema in `response_format`";
constexpr Unsupported kUnsupported[] = {
    {"audio", "", "the model writes only text"},
    {"background", "", "use `stream`"},
    {"best_of", "1"},
    {"chat_template"},
    {"compaction"},
    {"container"},
    {"conversation", "", "use `previous_response_id`"},
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"echo"},
    {"function_call", "\"none\"", "use `tool_choice`"},
    {"functions", "", "use `tools`"},
    {"grammar", "", kUseFormat},
    {"guided_choice", "", kUseFormat},
    {"guided_grammar", "", kUseFormat},
    {"guided_json", "", kUseFormat},
    {"guided_regex", "", kUseFormat},
    {"json_schema", "", kUseFormat},
    {"length_penalty", "1"},
    {"logprobs"},
    {"min_tokens", "0"},
    {"mirostat", "0"},
    {"mm_processor_kwargs", "", "use `image_tokens`"},
    {"modalities", "[\"text\"]", "the model writes only text"},
    {"moderation"},
    {"n", "1"},
    {"prompt"},
    {"reasoning_effort"},
    {"response_format"},
    {"stop_token_ids"},
    {"structured_outputs", "", kUseFormat},
    {"suffix"},
    {"thread"},
    {"tools"},
    {"top_a", "0"},
    {"top_logprobs", "0"},
    {"typical_p", "1"},
    {"use_beam_search"},
    {"xtc_probability", "0"},
};

constexpr std::string_view kUseTask = R"(use `task`, such as "query" or "document")";
constexpr std::string_view kNeverCut = "a text is never cut, so split a long one yourself";
constexpr Unsupported kUnsupportedForVectors[] = {
    {"embd_normalize", "2", "vectors always have unit length"},
    {"input_type", "", kUseTask},
    {"max_chunks_per_doc", "", kNeverCut},
    {"max_tokens_per_doc", "", kNeverCut},
    {"output_dimension", "", "use `dimensions`"},
    {"prompt_name", "", kUseTask},
    {"rank_fields", "[\"text\"]", "a document is ranked by its `text`"},
    {"truncate_prompt_tokens", "", kNeverCut},
};

bool is_neutral(const Field& option, std::string_view neutral) {
  if (option.is_number()) return fmt::format("{}", *option.number(-1e300, 1e300)) == neutral;
  const Json value = option.json();
  return !option || value.empty() || value.text() == "false" || value.text() == "\"\"" || value.text() == neutral;
}

// Clients of llama.cpp write -1 for no limit.
std::optional<int> read_limit(const Field& field) {
  return field.number(-1e300, 1e300) == -1 ? INT_MAX : field.count();
}

std::map<int32_t, float> read_logit_bias(const Field& field) {
  std::map<int32_t, float> biases;
  for (const Field& bias : field.members()) {
    int32_t id = 0;
    const std::string& digits = bias.key();
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), id);
    if (error != std::errc() || *end != '\0') field.refuse("must have token ids as its keys");
    biases[id] = static_cast<float>(*bias.required().number(-100, 100));
  }
  return biases;
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.is_text() ? std::vector{field} : field.items()) {
    if (!stop.text().empty()) stops.push_back(stop.text());
  }
  if (stops.size() > kMaxStops) field.refuse(fmt::format("may have {} strings at most", kMaxStops));
  return stops;
}

}  // namespace

Request read_sampling(const Field& body) {
  Request request;
  Sampling& sampling = request.sampling;
  sampling.temperature = body["temperature"].number(0, 2);
  sampling.top_p = body["top_p"].number(0, 1);
  sampling.min_p = body["min_p"].number(0, 1);
  if (const auto top_k = body["top_k"].integer(-1, INT_MAX)) sampling.top_k = std::max(*top_k, 0);
  if (sampling.top_p == 0) {  // The likeliest token is always kept.
    sampling.top_p.reset();
    sampling.top_k = 1;
  }
  sampling.repeat_penalty = body["repeat_penalty"].or_else(body["repetition_penalty"]).number(0.01, 100);
  sampling.repeat_window = read_limit(body["repeat_last_n"]).value_or(sampling.repeat_window);
  sampling.presence_penalty = static_cast<float>(body["presence_penalty"].number(-2, 2).value_or(0));
  sampling.frequency_penalty = static_cast<float>(body["frequency_penalty"].number(-2, 2).value_or(0));
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  sampling.seed = body["seed"].bits();

  request.max_tokens =
      read_limit(body["max_completion_tokens"].or_else(body["max_output_tokens"]).or_else(body["max_tokens"]));
  request.stop = read_stops(body["stop"].or_else(body["stop_sequences"]));
  request.ignore_eos = body["ignore_eos"].flag();
  return request;
}

void read_thinking(const Field& body, Chat& chat, Request& request, const Field& anthropic_effort) {
  const Field thinking = body["thinking"];
  const Field reasoning = body["reasoning"];
  const Field template_options = body["chat_template_kwargs"];
  for (const Field& option : template_options.members()) {
    if (option.key() != "enable_thinking" && !is_neutral(option, "")) option.refuse("is not supported; leave it out");
  }

  const Field own_effort = body["reasoning_effort"].or_else(reasoning["effort"]);
  const std::string_view effort =
      own_effort.or_else(anthropic_effort).one_of({"high", "none", "minimal", "low", "medium", "xhigh", "max"});
  const std::optional<int> budget = thinking["budget_tokens"].or_else(reasoning["max_tokens"]).count();
  const bool enabled = thinking["type"].one_of({"enabled", "adaptive", "between_tools", "disabled"}) != "disabled";
  const Field toggle = template_options["enable_thinking"].or_else(reasoning["enabled"]).or_else(body["think"]);
  chat.think = toggle.flag(enabled && effort != "none" && (thinking || own_effort || budget));
  if (!chat.think) return;

  if (effort == "minimal") request.thinking_budget = 128;
  if (effort == "low") request.thinking_budget = 1024;
  if (effort == "medium") request.thinking_budget = 4096;
  if (budget) request.thinking_budget = budget;
}

std::string read_format(const Field& format) {
  if (!format) return {};
  const std::string_view type = format["type"].required().one_of({"text", "json_object", "json_schema"});
  if (type == "text") return {};
  const Field schema = format["json_schema"].or_else(format)["schema"];
  if (type == "json_schema") schema.required();
  return schema.json_or(object({{"type", "object"}})).text();
}

int read_image_tokens(const Field& body) {
  const Field field = body["image_tokens"];
  const int tokens = field.count().value_or(0);
  if (tokens == 0 || std::ranges::count(kImageTokenBudgets, tokens) > 0) return tokens;
  field.refuse(fmt::format("must be one of {}", fmt::join(kImageTokenBudgets, ", ")));
}

void check_embedding_options(const Field& body) {
  for (const auto& [name, neutral, remedy] : kUnsupportedForVectors) {
    const Field option = body[name];
    if (!is_neutral(option, neutral)) option.refuse(fmt::format("is not supported here; {}", remedy));
  }
}

void check_unread_options(const Field& body, Warnings& warnings) {
  for (const Field& option : body.members()) {
    if (!option || option.was_read() || std::ranges::count(kHarmless, option.key()) > 0) continue;
    const auto* known = std::ranges::find(kUnsupported, option.key(), &Unsupported::name);
    if (known != std::end(kUnsupported)) {
      if (!is_neutral(option, known->neutral)) option.refuse(fmt::format("is not supported here; {}", known->remedy));
    } else if (warnings.size() < kMaxWarnings) {
      const bool is_tool = std::ranges::count(kHostedTools, option.key()) > 0;
      warnings.push_back(
          fmt::format("the {} {} was left out", is_tool ? "hosted tool" : "unknown option", excerpt(option.key())));
    }
  }
}

}  // namespace gemlet::server
