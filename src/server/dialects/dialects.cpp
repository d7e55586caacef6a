#include "server/dialects/dialects.h"

#include <tuple>

#include "base/prompt_bytes.h"
#include "gemlet/limits.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"

namespace gemlet::server {
namespace {

template <ParsedRequest (*kRead)(const Field&, Context&), Vendor kVendor = Vendor::openai>
ParsedRequest from_json(HttpRequest& request, Context& context) {
  const JsonValue root = parse_json(std::move(request.body), &context.memory, std::move(request.memory));
  const Field body(root, &context.memory);
  ParsedRequest parsed = kRead(body, context.for_model(body["model"]));
  parsed.request.lora = context.model.lora;
  add_default_sampling(parsed.request, context.defaults);
  let_stop_strings_apply(parsed.request, context.model);
  parsed.stream = body["stream"].flag(/*otherwise=*/kVendor == Vendor::ollama);
  parsed.keeps_stop_text = body["include_stop_str_in_output"].flag();
  if (kVendor == Vendor::ollama) {
    parsed.keep_alive = read_keep_alive(body);
    for (const char* name : {"runner", "shift", "truncate"}) std::ignore = body[name];  // A prompt is never cut.
  }
  check_unread_options(body, context.warnings);
  return parsed;
}

// Clients count a prompt to learn whether it fits, so one that does not is no error.
int64_t count_tokens(const Model& model, const Request& request) {
  try {
    return std::ssize(model.prompt_ids(request.prompt, request.should_stop, request.account));
  } catch (const ContextError& error) {
    return error.prompt_tokens;
  }
}

template <ParsedRequest (*kRead)(const Field&, Context&)>
ParsedRequest count_only(HttpRequest& request, Context& context) {
  ParsedRequest parsed = from_json<kRead>(request, context);
  parsed.respond = [&model = context.model](const Request& counted, MemoryMeter& /*memory*/) {
    return json_response(object({{"object", "response.input_tokens"}, {"input_tokens", count_tokens(model, counted)}}));
  };
  return parsed;
}

constexpr Dialect kDialects[] = {
    {"/v1/chat/completions", from_json<read_chat_completion>},
    {"/v1/completions", from_json<read_completion>},
    {"/v1/responses", from_json<read_response>},
    {"/v1/responses/input_tokens", count_only<read_response>},
    {"/v1/messages", from_json<read_message>},
    {"/v1/messages/count_tokens", count_only<read_message>},
    {"/v1/audio/transcriptions", read_transcription},
    {"/v1/embeddings", read_embeddings, Purpose::embedding},
    {"/v1/rerank", from_json<read_rerank>, Purpose::embedding},
    {"/v2/rerank", from_json<read_rerank>, Purpose::embedding},
    {"/tokenize", from_json<read_tokenize>, Purpose::any},
    {"/detokenize", from_json<read_detokenize>, Purpose::any},
    {"/api/chat", from_json<read_ollama_chat, Vendor::ollama>},
    {"/api/generate", from_json<read_ollama_generate, Vendor::ollama>},
    {"/api/embed", from_json<read_ollama_embed, Vendor::ollama>, Purpose::embedding},
    {"/api/embeddings", from_json<read_ollama_embeddings, Vendor::ollama>, Purpose::embedding},
    {"/api/show", read_ollama_show, Purpose::any},
};

}  // namespace

uint64_t ParsedRequest::bytes() const {
  constexpr uint64_t kBytesPerBias = 64;  // A node of a map.
  uint64_t total = sizeof(*this) + held_bytes(request.prompt) + request.schema.size() +
                   kBytesPerBias * request.sampling.logit_bias.size();
  for (const std::string& stop : request.stop) total += stop.size();
  for (const Prompt& prompt : more_prompts) total += sizeof(prompt) + held_bytes(prompt);
  if (writer) total += writer->request_bytes();
  if (!embedding) return total;
  for (const auto& [parameter, inputs] : embedding->requests) {
    total += inputs.task.size();
    for (const EmbeddingInput& input : inputs.inputs) total += held_bytes(input);
  }
  return total;
}

std::span<const Dialect> dialects() { return kDialects; }

const Dialect* dialect_at(std::string_view path) {
  for (const Dialect& dialect : kDialects) {
    if (dialect.path == path) return &dialect;
  }
  return nullptr;
}

}  // namespace gemlet::server
