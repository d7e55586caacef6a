// Each dialect turns an HTTP request into a Request, and gives the Writer that turns the answer back.
#pragma once

#include <memory>

#include "server/catalog.h"
#include "server/dialects/response_store.h"
#include "server/dialects/writer.h"
#include "server/field.h"

namespace gemlet::server {

inline const RequestDefaults kNoDefaults;

struct Context {
  const Model& model;
  ResponseStore& store;
  Warnings& warnings;
  MemoryMeter& memory;  // For all that reading the request makes. Afterwards only ParsedRequest::bytes are kept.

  const RequestDefaults& defaults = kNoDefaults;
  const Catalog* catalog = nullptr;
  std::function<void(std::string_view name)> choose{};  // Changes what `model` stands for. Unset if there is one model.

  // Makes `model` the one that a request names.
  Context& for_model(const Field& name) {
    if (choose && name.is_text()) choose(name.text());
    return *this;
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

  // In place of Model::generate, for a route whose one answer takes the model several. May be unset.
  std::function<Reply(const Request&, const EventHandler&)> generate;

  // For a route that generates nothing, in place of the writer. It counts its work and its response in the meter.
  std::function<HttpResponse(const Request&, MemoryMeter&)> respond;

  std::optional<ParsedEmbeddings> embedding;  // In place of all the rest.

  bool needs_model = true;             // It is loaded before anything else is done.
  std::optional<Duration> keep_alive;  // How long it is to stay afterwards, if the request says.

  uint64_t bytes() const;  // The memory that it holds.
};

struct Dialect {
  std::string_view path;
  ParsedRequest (*read)(HttpRequest& request, Context& context);  // Takes the body. Throws an ApiError.
  Purpose purpose = Purpose::generating;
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

ParsedRequest read_ollama_chat(const Field& body, Context& context);
ParsedRequest read_ollama_generate(const Field& body, Context& context);
ParsedRequest read_ollama_embed(const Field& body, Context& context);
ParsedRequest read_ollama_embeddings(const Field& body, Context& context);
ParsedRequest read_ollama_show(HttpRequest& request, Context& context);

std::optional<Duration> read_keep_alive(const Field& body);  // Ollama's.

}  // namespace gemlet::server
