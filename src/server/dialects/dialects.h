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
  uint64_t max_body = 0;

  // For the model that a request's `model` names.
  Context for_model(const Field& name) const {
    return {name.is_text() ? model.called(name.text()) : model, store, warnings, max_body};
  }
};

// What a route that embeds asks of the model.
struct EmbeddingJob {
  std::vector<std::pair<std::string, EmbeddingRequest>> requests;  // Each by the parameter that its inputs came in.
  uint64_t bytes = 0;  // The most that their tokens, their vectors and the response can take.

  // The body of the response, from one result for each request and the tokens of them all.
  std::function<std::string(const EmbeddingJob&, std::span<const Embeddings>, int64_t tokens)> write;
};

struct Job {
  Request request;
  std::vector<Prompt> more_prompts;  // Each takes the request's in turn.
  int samples = 1;                   // Answers to each prompt, one after another.
  bool stream = false;
  bool keeps_stop_text = false;
  std::unique_ptr<Writer> writer;
  ResponseStore::Loan loan;  // For what the request has copied from the store, if anything.

  // What reading the request left undone because it needs the model. May be unset.
  std::function<void(Request&)> prepare;

  // For a route that generates nothing, in place of the writer.
  std::function<HttpResponse(const Request&)> respond;

  std::optional<EmbeddingJob> embedding;  // In place of all the rest.
};

struct Dialect {
  std::string_view path;
  Job (*read)(HttpRequest& request, Context& context);  // Takes the body. Throws an ApiError.
};

std::span<const Dialect> dialects();
const Dialect* dialect_at(std::string_view path);  // Null if there is none.

Job read_chat_completion(const Field& body, Context& context);
Job read_completion(const Field& body, Context& context);
Job read_response(const Field& body, Context& context);
Job read_message(const Field& body, Context& context);
Job read_transcription(HttpRequest& request, Context& context);
Job read_embeddings(HttpRequest& request, Context& context);
Job read_rerank(const Field& body, Context& context);
Job read_tokenize(const Field& body, Context& context);
Job read_detokenize(const Field& body, Context& context);

Json describe_model(const Model& model, Vendor vendor);
Json list_models(const Model& model, Vendor vendor);

}  // namespace gemlet::server
