#include "server/dialects/dialects.h"

#include "server/dialects/options.h"

namespace gemlet::server {
namespace {

template <Job (*kRead)(const Field&, Context&)>
Job from_json(HttpRequest& request, Context& context) {
  const JsonValue root = parse_json(std::move(request.body));
  const Field body(root);
  Job job = kRead(body, context);
  job.stream = body["stream"].flag();
  check_unread_options(body, context.warnings);
  return job;
}

template <Job (*kRead)(const Field&, Context&)>
Job count_only(HttpRequest& request, Context& context) {
  Job job = from_json<kRead>(request, context);
  job.writer = nullptr;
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
};

}  // namespace

std::span<const Dialect> dialects() { return kDialects; }

const Dialect* dialect_at(std::string_view path) {
  for (const Dialect& dialect : kDialects) {
    if (dialect.path == path) return &dialect;
  }
  return nullptr;
}

HttpResponse count_tokens(const Model& model, const Request& request) {
  return json_response(object({{"object", "response.input_tokens"}, {"input_tokens", model.count_tokens(request)}}));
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
  Json list = object({{"data", array({describe_model(model, vendor)})}});
  if (vendor == Vendor::openai) return list.add("object", "list");
  return list.add("has_more", false).add("first_id", model.name).add("last_id", model.name);
}

}  // namespace gemlet::server
