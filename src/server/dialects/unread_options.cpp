#include "server/dialects/unread_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace gemlet::server {
namespace {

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

// Of llama.cpp and vLLM: how to schedule, cache or report, and the details of samplers whose switches are refused
// below.
constexpr std::string_view kHarmlessElsewhere[] = {"adaptive_decay",
                                                   "backend_sampling",
                                                   "dry_allowed_length",
                                                   "dry_base",
                                                   "dry_penalty_last_n",
                                                   "dry_sequence_breakers",
                                                   "dynatemp_exponent",
                                                   "grammar_lazy",
                                                   "grammar_triggers",
                                                   "guided_decoding_backend",
                                                   "id_slot",
                                                   "mirostat_eta",
                                                   "mirostat_tau",
                                                   "n_cache_reuse",
                                                   "n_discard",
                                                   "n_keep",
                                                   "preserved_tokens",
                                                   "priority",
                                                   "reasoning_control",
                                                   "request_id",
                                                   "return_progress",
                                                   "session_id",
                                                   "spaces_between_special_tokens",
                                                   "sse_ping_interval",
                                                   "stream_interval",
                                                   "timings_per_token",
                                                   "truncation_side",
                                                   "verbose",
                                                   "xtc_threshold"};

constexpr std::string_view kHostedTools[] = {"mcp_servers", "web_search_options"};

// Options of the vendors and of other servers that would change the answer. Null, false and empty never do.
struct Unsupported {
  std::string_view name;
  std::string_view neutral;  // Other values that change nothing.
  std::string_view remedy = "leave it out";
};
constexpr std::string_view kUseFormat = "give a JSON Schema in `response_format`";
constexpr std::string_view kUseTokenize = "use /tokenize";
constexpr Unsupported kUnsupported[] = {
    {"adaptive_target", "-1"},
    {"add_special_tokens"},
    {"allowed_token_ids", "", "use `logit_bias`"},
    {"audio", "", "the model writes only text"},
    {"background", "", "use `stream`"},
    {"bad_words", "", "use `logit_bias`"},
    {"best_of", "1"},
    {"cache_salt", "", "all clients share one prompt cache"},
    {"chat_parser"},
    {"chat_template"},
    {"compaction"},
    {"container"},
    {"continue_final_message"},
    {"conversation", "", "use `previous_response_id`"},
    {"documents", "", "put them in a message"},
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"echo"},
    {"format"},
    {"function_call", "\"none\"", "use `tool_choice`"},
    {"functions", "", "use `tools`"},
    {"generation_prompt"},
    {"grammar", "", kUseFormat},
    {"guided_choice", "", kUseFormat},
    {"guided_grammar", "", kUseFormat},
    {"guided_json"},
    {"guided_regex", "", kUseFormat},
    {"guided_whitespace_pattern"},
    {"image_data", "", "put them in a message"},
    {"images", "", "put them in a message"},
    {"json_schema"},
    {"length_penalty", "1"},
    {"logits_processors"},
    {"logprob_token_ids"},
    {"logprobs"},
    {"lora"},
    {"media_io_kwargs"},
    {"min_keep", "0 1"},
    {"min_tokens", "0"},
    {"mirostat", "0"},
    {"mm_processor_kwargs"},
    {"modalities", "[\"text\"]", "the model writes only text"},
    {"moderation"},
    {"n", "1"},
    {"n_cmpl", "1"},
    {"n_indent", "0"},
    {"n_probs", "0", "use `logprobs`"},
    {"options", "", "give them beside `messages`"},
    {"post_sampling_probs"},
    {"previous_input_messages", "", "put them in `input`"},
    {"prompt"},
    {"prompt_embeds"},
    {"prompt_logprobs", "", "use `echo` and `logprobs` in /v1/completions"},
    {"reasoning_budget_message"},
    {"reasoning_effort"},
    {"reasoning_format", R"("auto" "deepseek")", "reasoning always comes apart from the answer"},
    {"reasoning_in_content", "", "reasoning always comes apart from the answer"},
    {"repetition_detection"},
    {"response_fields"},
    {"response_format"},
    {"return_prompt_text", "", kUseTokenize},
    {"return_token_ids", "", kUseTokenize},
    {"return_tokens", "", kUseTokenize},
    {"return_tokens_as_token_ids"},
    {"samplers", "", "their order is fixed"},
    {"structural_tag", "", kUseFormat},
    {"structured_outputs"},
    {"suffix"},
    {"system", "", "put it in a message"},
    {"t_max_predict_ms", "-1 0", "use `max_tokens`"},
    {"tfs_z", "1"},
    {"thread"},
    {"tools"},
    {"top_a", "0"},
    {"top_logprobs", "0"},
    {"top_n_sigma", "-1 0"},
    {"truncate_prompt_tokens", "", "a prompt is never cut"},
    {"typ_p", "1"},
    {"typical_p", "1"},
    {"use_beam_search"},
    {"vllm_xargs"},
    {"watermarking"},
    {"xtc_probability", "0"},
};

// These change the answer by being false.
constexpr std::string_view kOnlyTrue[] = {"add_generation_prompt", "include_reasoning", "parse_tool_calls",
                                          "skip_special_tokens"};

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

}  // namespace

bool is_neutral(const Field& option, std::string_view neutral) {
  const std::string value =
      option.is_number() ? fmt::format("{}", *option.number(-1e300, 1e300)) : option.json().text();
  return fmt::format(R"( null false "" [] {{}} {} )", neutral).find(" " + value + " ") != std::string::npos;
}

void check_embedding_options(const Field& body) {
  std::ignore = body["documents"];  // Only in a chat would they change the answer.
  if (const Field markers = body["add_special_tokens"]; !markers.flag(true)) markers.refuse("must be true here");
  for (const auto& [name, neutral, remedy] : kUnsupportedForVectors) {
    const Field option = body[name];
    if (!is_neutral(option, neutral)) option.refuse(fmt::format("is not supported here; {}", remedy));
  }
}

void check_unread_options(const Field& body, Warnings& warnings) {
  for (const Field& option : body.members()) {
    if (!option || option.was_read() || std::ranges::count(kHarmless, option.key()) > 0) continue;
    if (std::ranges::count(kHarmlessElsewhere, option.key()) > 0) continue;
    if (std::ranges::count(kOnlyTrue, option.key()) > 0) {
      if (!option.flag()) option.refuse("must be true here");
      continue;
    }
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
