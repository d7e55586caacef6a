#include "server/dialects/dialects.h"

#include "gemlet/limits.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"

namespace gemlet::server {
namespace {

template <Job (*kRead)(const Field&, Context&)>
Job from_json(HttpRequest& request, Context& context) {
  const JsonValue root = parse_json(std::move(request.body));
  const Field body(root);
  Context chosen = context.for_model(body["model"]);
  Job job = kRead(body, chosen);
  job.request.lora = chosen.model.lora;
  let_stop_strings_apply(job.request, context.model);
  job.stream = body["stream"].flag();
  job.keeps_stop_text = body["include_stop_str_in_output"].flag();
  check_unread_options(body, context.warnings);
  return job;
}

// Clients count a prompt to learn whether it fits, so one that does not is no error.
int64_t count_tokens(const Model& model, const Request& request) {
  try {
    return std::ssize(model.prompt_ids(request.prompt, request.should_stop));
  } catch (const ContextError& error) {
    return error.prompt_tokens;
  }
}

template <Job (*kRead)(const Field&, Context&)>
Job count_only(HttpRequest& request, Context& context) {
  Job job = from_json<kRead>(request, context);
  job.respond = [&model = context.model](const Request& counted) {
    return json_response(object({{"object", "response.input_tokens"}, {"input_tokens", count_tokens(model, counted)}}));
  };
  return job;
}

constexpr Dialect kDialects[] = {
    {"/v1/chat/completions", from_json<read_chat_completion>},
    {"/v1/completions", from_json<read_completion>},
    {"/v1/responses", from_json<read_response>},
    {"/v1/responses/input_tokens", count_only<read_response>},
    {"/v1/messages", from_json<read_message>},
    {"/v1/messages/count_tokens", count_only<read_message>},
    {"/v1/audio/transcriptions", read_transcription},
    {"/v1/embeddings", read_embeddings},
    {"/v1/rerank", from_json<read_rerank>},
    {"/v2/rerank", from_json<read_rerank>},
    {"/tokenize", from_json<read_tokenize>},
    {"/detokenize", from_json<read_detokenize>},
};

}  // namespace

std::span<const Dialect> dialects() { return kDialects; }

const Dialect* dialect_at(std::string_view path) {
  for (const Dialect& dialect : kDialects) {
    if (dialect.path == path) return &dialect;
  }
  return nullptr;
}

Json describe_model(const Model& model, Vendor vendor) {
  if (vendor == Vendor::openai) {
    return object({{"id", model.name},
                   {"object", "model"},
                   {"created", 0},
                   {"owned_by", "gemlet"},
                   {"context_length", model.context}});
  }
  return object({{"id", model.name},
                 {"type", "model"},
                 {"display_name", model.name},
                 {"created_at", "1970-01-01T00:00:00Z"},
                 {"lifecycle", "active"},
                 {"max_input_tokens", model.context},
                 {"max_tokens", model.context}});
}

Json list_models(const Model& model, Vendor vendor) {
  Json models = array({describe_model(model, vendor)});
  for (const Model& other : model.others) models.push(describe_model(other, vendor));
  Json list = object({{"data", models}});
  if (vendor == Vendor::openai) return list.add("object", "list");
  return list.add("has_more", false)
      .add("first_id", model.name)
      .add("last_id", (model.others.empty() ? model : model.others.back()).name);
}

}  // namespace gemlet::server
