// /tokenize and /detokenize, in the shapes of both llama.cpp and vLLM.
#include "base/prompt_bytes.h"
#include "base/utf8.h"
#include "gemlet/markers.h"
#include "server/dialects/dialects.h"
#include "server/dialects/options.h"

namespace gemlet::server {
namespace {

constexpr int kCopiesInResponse = 3;  // A list, and its copies on the way into the object around it.

// A piece that is part of a character is given as its bytes.
JsonText piece_json(const std::string& bytes) {
  if (repair_utf8(bytes) == bytes) return bytes;
  JsonText list = array();
  for (const unsigned char byte : bytes) list.push(int{byte});
  return list;
}

struct TokenListing {
  bool with_pieces = false;   // As llama.cpp has them.
  bool with_strings = false;  // As vLLM has.

  HttpResponse operator()(const TokenIds& ids, const Model& model, MemoryMeter& memory) const {
    constexpr uint64_t kBytesPerId = 8;
    constexpr uint64_t kBytesAroundPiece = 20;
    memory.add(kCopiesInResponse * kBytesPerId * ids.size());
    JsonText tokens = array(), strings = array();
    for (const int32_t id : ids) {
      if (with_pieces || with_strings)
        memory.add(kCopiesInResponse * (kBytesAroundPiece + 3 * quoted_bytes(model.token_bytes(id))));
      tokens.push(with_pieces ? object({{"id", id}, {"piece", piece_json(model.token_bytes(id))}}) : JsonText(id));
      if (with_strings) strings.push(model.token_bytes(id));
    }
    JsonText whole = object({{"count", ids.size()}, {"max_model_len", model.context}, {"tokens", tokens}});
    return json_response(with_strings ? whole.add("token_strs", strings) : whole);
  }
};

}  // namespace

std::string detokenize(const TokenIds& ids, const Model& model, int copies, MemoryMeter& memory) {
  for (const int32_t id : ids) memory.add(copies * quoted_bytes(model.token_bytes(id)));
  return model.detokenize(ids);
}

ParsedRequest read_tokenize(const Field& body, Context& context) {
  const Model& model = context.model;
  const TokenListing listing{body["with_pieces"].flag(), body["return_token_strs"].flag()};
  if (body["messages"]) {
    ParsedRequest parsed = read_chat_completion(body, context);
    parsed.respond = [listing, &model](const Request& request, MemoryMeter& memory) {
      return listing(model.prompt_ids(request.prompt, request.should_stop, request.account), model, memory);
    };
    return parsed;
  }

  const Field source = body["prompt"].or_else(body["content"]).required();
  if (!body["parse_special"].flag(true))
    body["parse_special"].refuse("must be true; a marker always becomes its token");
  const bool begins = body["add_special"].or_else(body["add_special_tokens"]).flag(static_cast<bool>(body["prompt"]));
  return {.request = {.prompt = RawText{std::string(begins ? kBegin : "").append(source.text())}},
          .respond = [listing, &model](const Request& request, MemoryMeter& memory) {
            const std::string& text = std::get<RawText>(request.prompt).text;
            memory.set(kTokenizingBytesPerByte * text.size());
            const TokenIds ids = model.tokenize(text);
            memory.set(sizeof(int32_t) * ids.size());
            return listing(ids, model, memory);
          }};
}

ParsedRequest read_detokenize(const Field& body, Context& context) {
  return {.request = {.prompt = read_token_ids(body["tokens"].required())},
          .respond = [&model = context.model](const Request& request, MemoryMeter& memory) {
            const JsonText text = detokenize(std::get<TokenIds>(request.prompt), model, 2 * kCopiesInResponse, memory);
            return json_response(object({{"content", text}, {"prompt", text}}));
          }};
}

}  // namespace gemlet::server
