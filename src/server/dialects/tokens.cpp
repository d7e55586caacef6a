// /tokenize and /detokenize, in the shapes of both llama.cpp and vLLM.
#include <fmt/format.h>

#include "base/units.h"
#include "server/dialects/dialects.h"
#include "server/dialects/options.h"
#include "text/markers.h"
#include "text/utf8.h"

namespace gemlet::server {
namespace {

// The tokenizer takes up to 16 times the size of its text, out of the memory that the server keeps for parsing.
constexpr uint64_t kTokenizedShareOfBody = 8;

// A piece that is part of a character is given as its bytes.
Json piece_json(const std::string& bytes) {
  if (repair_utf8(bytes) == bytes) return bytes;
  Json list = array();
  for (const unsigned char byte : bytes) list.push(int{byte});
  return list;
}

struct TokenListing {
  bool with_pieces = false;   // As llama.cpp has them.
  bool with_strings = false;  // As vLLM has.

  HttpResponse operator()(const TokenIds& ids, const Model& model) const {
    Json tokens = array(), strings = array();
    for (const int32_t id : ids) {
      tokens.push(with_pieces ? object({{"id", id}, {"piece", piece_json(model.token_bytes(id))}}) : Json(id));
      if (with_strings) strings.push(model.token_bytes(id));
    }
    Json whole = object({{"count", ids.size()}, {"max_model_len", model.context}, {"tokens", tokens}});
    return json_response(with_strings ? whole.add("token_strs", strings) : whole);
  }
};

Job answered_with(HttpResponse response) {
  return {.respond = [response = std::move(response)](const Request& /*request*/) { return response; }};
}

}  // namespace

Job read_tokenize(const Field& body, Context& context) {
  const Model& model = context.model;
  const TokenListing listing{body["with_pieces"].flag(), body["return_token_strs"].flag()};
  if (body["messages"]) {
    Job job = read_chat_completion(body, context);
    job.respond = [listing, &model](const Request& request) {
      return listing(model.prompt_ids(request.prompt, request.should_stop), model);
    };
    return job;
  }

  const Field source = body["prompt"].or_else(body["content"]).required();
  if (const uint64_t most = context.max_body / kTokenizedShareOfBody; source.text().size() > most) {
    throw ApiError(
        413, fmt::format("a text to tokenize may have {}; send it in parts, or raise --max-body", format_bytes(most)));
  }
  if (!body["parse_special"].flag(true))
    body["parse_special"].refuse("must be true; a marker always becomes its token");
  const bool begins = body["add_special"].or_else(body["add_special_tokens"]).flag(static_cast<bool>(body["prompt"]));
  return answered_with(listing(model.tokenize(std::string(begins ? kBegin : "") + source.text()), model));
}

Job read_detokenize(const Field& body, Context& context) {
  const Json text = context.model.detokenize(read_token_ids(body["tokens"].required()));
  return answered_with(json_response(object({{"content", text}, {"prompt", text}})));
}

}  // namespace gemlet::server
