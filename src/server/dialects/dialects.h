// Each dialect turns an HTTP request into a Request, and gives the Writer that turns the answer back.
#pragma once

#include <memory>

#include "server/dialects/response_store.h"
#include "server/dialects/writer.h"
#include "server/field.h"

namespace gemlet::server {

struct Context {
  const Model& model;
  ResponseStore& store;
  Warnings& warnings;
  MemoryMeter& memory;  // For all that reading the request makes. Afterwards only ParsedRequest::bytes are kept.

  // For the model that a request's `model` names.
  Context for_model(const Field& name) const {
    return {name.is_text() ? model.called(name.text()) : model, store, warnings, memory};
  }
};

// What a route that embeds asks of the model.
struct ParsedEmbeddings {
  std::vector<std::pair<std::string, EmbeddingRequest>> requests;  // Each by the parameter that its inputs came in.
  uint64_t bytes = 0;  // The most that their vectors and the response can take.

  // The body of the response, from one result for each request and the tokens of them all.
  std::function<std::string(const ParsedEmbeddings&, std::span<const Embeddings>, int64_t tokens)> write;
};

struct ParsedRequest {
  Request request;
  std::vector<Prompt> more_prompts;  // Each takes the request's in turn.
  int samples = 1;                   // Answers to each prompt, one after another.
  bool stream = false;
  bool keeps_stop_text = false;
  std::unique_ptr<Writer> writer;

  // What reading the request left undone because it needs the model. May be unset.
  std::function<void(ParsedRequest&)> prepare;

  // For a route that generates nothing, in place of the writer. It counts its work and its response in the meter.
  std::function<HttpResponse(const Request&, MemoryMeter&)> respond;

  std::optional<ParsedEmbeddings> embedding;  // In place of all the rest.

  uint64_t bytes() const;  // The memory that it holds.
};

struct Dialect {
  std::string_view path;
  ParsedRequest (*read)(HttpRequest& request, Context& context);  // Takes the body. Throws an ApiError.
};

// The text of `ids`, with room for `copies` of it as JSON counted in `memory`.
std::string detokenize(const TokenIds& ids, const Model& model, int copies, MemoryMeter& memory);

std::span<const Dialect> dialects();
const Dialect* dialect_at(std::string_view path);  // Null if there is none.

ParsedRequest read_chat_completion(const Field& body, Context& context);
ParsedRequest read_completion(const Field& body, Context& context);
ParsedRequest read_response(const Field& body, Context& context);
ParsedRequest read_message(const Field& body, Context& context);
ParsedRequest read_transcription(HttpRequest& request, Context& context);
ParsedRequest read_embeddings(HttpRequest& request, Context& context);
ParsedRequest read_rerank(const Field& body, Context& context);
ParsedRequest read_tokenize(const Field& body, Context& context);
ParsedRequest read_detokenize(const Field& body, Context& context);

JsonText describe_model(const Model& model, Vendor vendor);
JsonText list_models(const Model& model, Vendor vendor);

}  // namespace gemlet::server
