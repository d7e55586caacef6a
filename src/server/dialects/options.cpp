#include "server/dialects/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include "gemlet/markers.h"
#include "server/dialects/unread_options.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxStops = 64;
constexpr int kMaxSamples = 16;
constexpr float kBanningBias = -1000;

// Clients of llama.cpp write -1 for no limit.
std::optional<int> read_limit(const Field& field) {
  return field.number(-1e300, 1e300) == -1 ? INT_MAX : field.count();
}

// llama.cpp bans a token with false.
float read_bias(const Field& bias) {
  return bias.required().json().text() == "false" ? kBanningBias : static_cast<float>(*bias.number(-100, 100));
}

// An object, or llama.cpp's list of pairs.
std::map<int32_t, float> read_logit_bias(const Field& field) {
  std::map<int32_t, float> biases;
  if (field.is_array()) {
    for (const Field& entry : field.items()) {
      const std::vector<Field> pair = entry.items();
      if (pair.size() != 2) entry.refuse("must be a token id and its bias");
      biases[*pair[0].required().integer(0, INT_MAX)] = read_bias(pair[1]);
    }
    return biases;
  }
  for (const Field& bias : field.members()) {
    int32_t id = 0;
    const std::string& digits = bias.key();
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), id);
    if (error != std::errc() || *end != '\0') field.refuse("must have token ids as its keys");
    biases[id] = read_bias(bias);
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

// In the words of the vendors, llama.cpp and vLLM.
Field thinking_budget_of(const Field& body) {
  return body["thinking"]["budget_tokens"]
      .or_else(body["reasoning"]["max_tokens"])
      .or_else(body["reasoning_budget_tokens"])
      .or_else(body["thinking_budget_tokens"])
      .or_else(body["thinking_token_budget"])
      .or_else(body["thinking_budget"])
      .or_else(body["reasoning_budget"]);
}

void refuse_unread(const Field& options, std::string_view complaint) {
  for (const Field& option : options.members()) {
    if (!option.was_read() && !is_neutral(option)) option.refuse(complaint);
  }
}

std::string read_format(const Field& format) {
  if (!format) return {};
  const std::string_view type = format["type"].required().one_of({"text", "json_object", "json_schema"});
  if (type == "text") return {};
  const Field schema = format["json_schema"].or_else(format)["schema"];
  if (type == "json_schema") schema.required();
  return schema.json_or(object({{"type", "object"}})).text();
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
  const bool is_vllms = body["repetition_penalty"] && !body["repeat_penalty"];  // It applies to the whole sequence.
  sampling.repeat_window = read_limit(body["repeat_last_n"]).value_or(is_vllms ? INT_MAX : sampling.repeat_window);
  sampling.presence_penalty = static_cast<float>(body["presence_penalty"].number(-2, 2).value_or(0));
  sampling.frequency_penalty = static_cast<float>(body["frequency_penalty"].number(-2, 2).value_or(0));
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  if (body["seed"].json().text() != "-1") sampling.seed = body["seed"].bits();  // Both servers take -1 for none.

  request.max_tokens = read_limit(body["max_completion_tokens"]
                                      .or_else(body["max_output_tokens"])
                                      .or_else(body["max_tokens"])
                                      .or_else(body["n_predict"]));
  request.stop = read_stops(body["stop"].or_else(body["stop_sequences"]));
  request.stop_ids = read_token_ids(body["stop_token_ids"]);
  if (request.stop_ids.size() > kMaxStops)
    body["stop_token_ids"].refuse(fmt::format("may have {} ids at most", kMaxStops));
  request.thinking_budget = read_limit(thinking_budget_of(body));
  if (request.thinking_budget == INT_MAX) request.thinking_budget.reset();
  request.ignore_eos = body["ignore_eos"].flag();
  return request;
}

void add_default_sampling(Request& request, const RequestDefaults& defaults) {
  const auto fill = [](auto& value, const auto& usual) {
    if (!value) value = usual;
  };
  fill(request.max_tokens, defaults.max_tokens);
  fill(request.sampling.temperature, defaults.temperature);
  fill(request.sampling.top_k, defaults.top_k);
  fill(request.sampling.top_p, defaults.top_p);
  fill(request.sampling.min_p, defaults.min_p);
  fill(request.sampling.repeat_penalty, defaults.repeat_penalty);
}

void let_stop_strings_apply(Request& request, const Model& model) {
  if (!request.ignore_eos || request.stop.empty() || !request.schema.empty()) return;
  request.ignore_eos = false;
  for (const std::string_view marker : {kEnd, kTurnClose, kResultOpen}) {
    if (const TokenIds ids = model.tokenize(marker); ids.size() == 1)
      request.sampling.logit_bias[ids[0]] = kBanningBias;
  }
}

int read_samples(const Field& body) { return body["n"].or_else(body["n_cmpl"]).integer(1, kMaxSamples).value_or(1); }

TokenIds read_token_ids(const Field& list) {
  TokenIds ids;
  for (const Field& id : list.items()) ids.push_back(*id.required().integer(0, INT_MAX));
  return ids;
}

void read_thinking(const Field& body, Chat& chat, Request& request, const RequestDefaults& defaults,
                   const Field& anthropic_effort) {
  const Field thinking = body["thinking"];
  const Field reasoning = body["reasoning"];
  const Field template_options = body["chat_template_kwargs"];
  chat.preserve_thinking = template_options["preserve_thinking"]
                               .or_else(template_options["preserve_reasoning"])
                               .or_else(body["preserve_thinking"])
                               .flag(reasoning["context"].text() == "all_turns");

  const Field think = body["think"];  // Ollama's is true, false or an effort.
  const Field own_effort = body["reasoning_effort"]
                               .or_else(reasoning["effort"])
                               .or_else(template_options["reasoning_effort"])
                               .or_else(think.is_text() ? think : Field());
  const std::string_view effort =
      own_effort.or_else(anthropic_effort).one_of({"high", "none", "minimal", "low", "medium", "xhigh", "max"});
  const bool enabled = thinking["type"].one_of({"enabled", "adaptive", "between_tools", "disabled"}) != "disabled";
  const Field toggle = template_options["enable_thinking"]
                           .or_else(reasoning["enabled"])
                           .or_else(think.is_text() ? Field() : think)
                           .or_else(body["enable_thinking"]);
  const bool is_asked_for = thinking || own_effort || request.thinking_budget > 0;
  const bool is_usual = defaults.think && !chat.continue_last && request.thinking_budget != 0;
  chat.think = toggle.flag(enabled && effort != "none" && (is_asked_for || is_usual));
  refuse_unread(template_options, "is not an option of Gemma's template; leave it out");
  if (!chat.think || thinking_budget_of(body)) return;

  if (effort == "minimal") request.thinking_budget = 128;
  if (effort == "low") request.thinking_budget = 1024;
  if (effort == "medium") request.thinking_budget = 4096;
}

std::string read_schema(const Field& body, const Field& format) {
  std::string schema = read_format(format);
  const auto take = [&](const Field& option, std::string given) {
    if (given.empty() || given == schema) return;
    if (!schema.empty()) option.refuse("is a second schema for the answer; give only one");
    schema = std::move(given);
  };
  const Field structured = body["structured_outputs"];
  for (const Field& option : {body["json_schema"], body["guided_json"], structured["json"], body["format"]}) {
    const std::string given = option.text_or_json();  // Ollama's `format` is a schema or the word json.
    if (given != "false") take(option, given == "json" ? object({{"type", "object"}}).text() : given);
  }
  if (structured["json_object"].flag()) take(structured, object({{"type", "object"}}).text());
  refuse_unread(structured, "is not supported; give a JSON Schema as `json`");
  return schema;
}

int read_image_tokens(const Field& body) {
  const Field processor = body["mm_processor_kwargs"];  // vLLM's.
  const Field field = body["image_tokens"].or_else(processor["max_soft_tokens"]);
  refuse_unread(processor, "is not supported; `max_soft_tokens` sets the size of pictures");
  const int tokens = field.count().value_or(0);
  if (tokens == 0 || std::ranges::count(kImageTokenBudgets, tokens) > 0) return tokens;
  field.refuse(fmt::format("must be one of {}", fmt::join(kImageTokenBudgets, ", ")));
}

}  // namespace gemlet::server
