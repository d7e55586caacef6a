// OpenAI's /v1/embeddings; Ollama's /api/embed and /api/embeddings; and /v1/rerank, as Jina, Cohere and llama.cpp have
// it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "server/dialects/conversation.h"
#include "server/dialects/ollama_writer.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"
#include "server/encodings.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxInputs = 2048;
constexpr int kMaxDimensions = 1 << 16;  // The model has its own, lower limit.

constexpr size_t kLongestDecimal = std::size("-1.23456789e-10,") - 1;
constexpr size_t kLongestBase64 = 6;  // For a float, rounded up.
constexpr size_t kBytesAroundVector = 128;
constexpr size_t kBytesAroundResponse = 4096;

// The ids that clients send are those of OpenAI's vocabularies. Read as Gemma's, they would spell another text.
constexpr std::string_view kSendText =
    "send text, not token ids; with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False";

std::vector<Field> limited_items(const Field& list) {
  std::vector<Field> items = list.required().items();
  if (items.empty()) list.refuse("is empty");
  if (items.size() > kMaxInputs) {
    list.refuse(fmt::format("has {} items, past the limit of {} in a request", items.size(), kMaxInputs));
  }
  return items;
}

// A text, a part, a list of those, or an object that has any of the three as its `content`.
EmbeddingInput read_embedding_input(const Field& item, int image_tokens) {
  const Field content = item.is_object() ? item["content"].or_else(item) : item;
  const std::vector<Field> parts = content.is_array() ? content.items() : std::vector{content};
  if (parts.empty()) content.refuse("is empty");

  Message message{.role = Role::tool};  // The role whose text is not trimmed.
  for (const Field& part : parts) {
    if (part.is_number()) part.refuse(fmt::format("is a number; {}", kSendText));
    if (!part.is_text() && !part.is_object()) part.refuse("must be a string or a part");
    part.is_text() ? add_text(message, part.text()) : add_openai_part(message, part, image_tokens);
  }
  return {std::move(message.content), std::move(message.media)};
}

EmbeddingInput read_rerank_text(const Field& item) {
  if (!item.is_text() && !item.is_object()) item.refuse("must be a string, or an object with a `text`");
  return {(item.is_text() ? item : item["text"]).required().text()};
}

size_t vector_size(const EmbeddingRequest& request, const Model& model) {
  return request.dimensions > 0 ? std::min(request.dimensions, model.embedding_size) : model.embedding_size;
}

uint64_t vector_bytes(const EmbeddingRequest& request, const Model& model) {
  return request.inputs.size() * (sizeof(float) * vector_size(request, model) + kBytesAroundVector);
}

JsonText usage_of(int64_t tokens) { return object({{"prompt_tokens", tokens}, {"total_tokens", tokens}}); }

// JsonText would copy the text at each level, and this one can have tens of megabytes.
std::string write_vectors(const Embeddings& result, int64_t tokens, const Model& model, bool in_base64, size_t room) {
  static_assert(std::endian::native == std::endian::little);
  std::string body;
  body.reserve(room);
  const auto out = std::back_inserter(body);
  fmt::format_to(out, R"({{"object":"list","model":{},"usage":{},"data":[)", JsonText(model.name).text(),
                 usage_of(tokens).text());
  for (size_t index = 0; index < result.vectors.size(); ++index) {
    const std::vector<float>& vector = result.vectors[index];
    const std::string_view bytes(reinterpret_cast<const char*>(vector.data()), sizeof(float) * vector.size());
    fmt::format_to(
        out, R"({}{{"object":"embedding","index":{},"embedding":{}}})", index == 0 ? "" : ",", index,
        in_base64 ? fmt::format("\"{}\"", encode_base64(bytes)) : fmt::format("[{}]", fmt::join(vector, ",")));
  }
  body += "]}";
  return body;
}

// Best first, and equals in the order in which they came. `documents` is null if they are not to be sent back.
JsonText ranking(const std::vector<float>& query, const Embeddings& vectors, size_t top_n,
                 const std::vector<EmbeddingInput>* documents) {
  std::vector<std::pair<double, size_t>> scores;
  for (const std::vector<float>& vector : vectors.vectors) {
    scores.emplace_back(std::inner_product(query.begin(), query.end(), vector.begin(), 0.0), scores.size());
  }
  std::stable_sort(scores.begin(), scores.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  scores.resize(std::min(scores.size(), top_n));

  JsonText results = array();
  for (const auto& [score, index] : scores) {
    JsonText result = object({{"index", index}, {"relevance_score", score}});
    if (documents != nullptr) result.add("document", object({{"text", (*documents)[index].text}}));
    results.push(result);
  }
  return results;
}

JsonValue parse_inputs(HttpRequest& request, MemoryMeter& memory) {
  try {
    return parse_json(std::move(request.body), &memory, std::move(request.memory));
  } catch (const ApiError& error) {
    if (error.code != kTooManyValues) throw;
    throw ApiError(400, fmt::format("{}; {}", error.what(), kSendText), "input", error.code);
  }
}

// For both of Ollama's routes. `write` makes the response around the vectors. An empty `input` only loads the model.
using OllamaVectorWriter = std::function<std::string(const std::string& vectors, int64_t tokens)>;
ParsedRequest read_ollama_inputs(const Field& body, const Field& input, const Model& model, OllamaVectorWriter write) {
  EmbeddingRequest wanted{.task = body["task"].text(),
                          .dimensions = body["dimensions"].integer(0, kMaxDimensions).value_or(0)};
  const int image_tokens = read_image_tokens(body);
  std::ignore = body["options"];  // None of them changes a vector.
  check_embedding_options(body);
  if (input.is_array() ? input.items().empty() : !input || (input.is_text() && input.text().empty())) {
    return {
        .respond = [write = std::move(write)](const Request& /*request*/,
                                              MemoryMeter& /*memory*/) { return HttpResponse{.body = write("", 0)}; },
        .needs_model = read_keep_alive(body) != Duration::zero()};
  }
  for (const Field& item : input.is_array() ? limited_items(input) : std::vector{input}) {
    wanted.inputs.push_back(read_embedding_input(item, image_tokens));
  }

  const size_t room = wanted.inputs.size() * (vector_size(wanted, model) * kLongestDecimal + kBytesAroundVector);
  ParsedEmbeddings parsed{.bytes = vector_bytes(wanted, model) + 2 * room + kBytesAroundResponse};
  parsed.requests.emplace_back(input.key(), std::move(wanted));
  parsed.write = [write = std::move(write), room](const ParsedEmbeddings& /*parsed*/,
                                                  std::span<const Embeddings> results, int64_t tokens) {
    std::string vectors;
    vectors.reserve(room);
    for (const std::vector<float>& vector : results.front().vectors) {
      fmt::format_to(std::back_inserter(vectors), "{}[{}]", vectors.empty() ? "" : ",", fmt::join(vector, ","));
    }
    return write(vectors, tokens);
  };
  return {.embedding = std::move(parsed)};
}

}  // namespace

ParsedRequest read_ollama_embed(const Field& body, Context& context) {
  const Model& model = context.model;
  return read_ollama_inputs(
      body, body["input"], model, [&model, start = Clock::now()](const std::string& vectors, int64_t tokens) {
        std::string whole = fmt::format(R"({{"model":{},"total_duration":{},"prompt_eval_count":{},"embeddings":[)",
                                        JsonText(model.name).text(), nanoseconds(Clock::now() - start), tokens);
        whole.reserve(whole.size() + vectors.size() + 2);
        whole.append(vectors).append("]}");
        return whole;
      });
}

ParsedRequest read_ollama_embeddings(const Field& body, Context& context) {
  const Field prompt = body["prompt"];
  if (prompt && !prompt.is_text()) prompt.refuse("must be a string; /api/embed takes a list");
  return read_ollama_inputs(body, prompt, context.model, [](const std::string& vector, int64_t /*tokens*/) {
    return fmt::format(R"({{"embedding":{}}})", vector.empty() ? "[]" : vector);
  });
}

ParsedRequest read_embeddings(HttpRequest& request, Context& context) {
  const JsonValue root = parse_inputs(request, context.memory);
  const Field body(root, &context.memory);
  const Field input = body["input"].required();
  const int image_tokens = read_image_tokens(body);
  const bool in_base64 = body["encoding_format"].one_of({"float", "base64"}) == "base64";

  EmbeddingRequest wanted{.task = body["task"].text(),
                          .dimensions = body["dimensions"].integer(1, kMaxDimensions).value_or(0)};
  if (input.is_array() && !input.items().empty() && input.items().front().is_number()) {
    input.refuse(fmt::format("holds numbers; {}", kSendText));
  }
  for (const Field& item : input.is_array() ? limited_items(input) : std::vector{input}) {
    wanted.inputs.push_back(read_embedding_input(item, image_tokens));
  }
  check_embedding_options(body);
  check_unread_options(body, context.warnings);

  const Model& model = context.for_model(body["model"]).model;
  const size_t each = vector_size(wanted, model) * (in_base64 ? kLongestBase64 : kLongestDecimal) + kBytesAroundVector;
  const size_t room = wanted.inputs.size() * each + kBytesAroundResponse;
  ParsedEmbeddings parsed{.bytes = vector_bytes(wanted, model) + room};
  parsed.requests.emplace_back("input", std::move(wanted));
  parsed.write = [&model, in_base64, room](const ParsedEmbeddings& /*parsed*/, std::span<const Embeddings> results,
                                           int64_t tokens) {
    return write_vectors(results.front(), tokens, model, in_base64, room);
  };
  return {.embedding = std::move(parsed)};
}

ParsedRequest read_rerank(const Field& body, Context& context) {
  check_embedding_options(body);
  const Field task = body["task"];
  EmbeddingRequest query{.inputs = {read_rerank_text(body["query"].required())}, .task = task ? task.text() : "query"};
  if (query.inputs.front().text.empty()) body["query"].refuse("is empty");
  EmbeddingRequest documents{.task = "document"};
  for (const Field& item : limited_items(body["documents"])) documents.inputs.push_back(read_rerank_text(item));

  const Field limit = body["top_n"].or_else(body["top_k"]);
  const size_t top_n = limit.count().value_or(kMaxInputs);
  if (top_n == 0) limit.refuse("must be at least 1");
  const bool with_documents = body["return_documents"].flag(/*otherwise=*/true);

  constexpr uint64_t kCopiesOfResponse = 3;
  const Model& model = context.model;
  ParsedEmbeddings parsed{.bytes = vector_bytes(query, model) + vector_bytes(documents, model) + kBytesAroundResponse};
  for (const EmbeddingInput& document : documents.inputs) {
    parsed.bytes += kCopiesOfResponse * (kBytesAroundVector + (with_documents ? quoted_bytes(document.text) : 0));
  }
  parsed.requests.emplace_back("query", std::move(query));
  parsed.requests.emplace_back("documents", std::move(documents));
  parsed.write = [&model, top_n, with_documents](const ParsedEmbeddings& done, std::span<const Embeddings> results,
                                                 int64_t tokens) {
    const auto* texts = with_documents ? &done.requests.back().second.inputs : nullptr;
    return object({{"id", new_id("rerank-")}, {"object", "list"}, {"model", model.name}, {"usage", usage_of(tokens)}})
        .add("results", ranking(results.front().vectors.front(), results.back(), top_n, texts))
        .text();
  };
  return {.embedding = std::move(parsed)};
}

}  // namespace gemlet::server
