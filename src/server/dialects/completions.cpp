// OpenAI's /v1/completions: text or token ids, continued as they stand.
#include <climits>
#include <set>

#include "server/dialects/choice_writer.h"
#include "server/dialects/options.h"
#include "text/utf8.h"

namespace gemlet::server {
namespace {

constexpr int kUsualMaxTokens = 16;  // OpenAI's default on this route.

// The tokens are keys here, and pieces of characters all look alike. The likeliest of those is kept.
Json top_json(const TokenLogprobs& score) {
  Json top = object();
  std::set<std::string> seen;
  for (const TokenScore& token : score.top) {
    if (seen.insert(repair_utf8(token.bytes)).second) top.add(token.bytes, logprob_of(token));
  }
  if (seen.insert(repair_utf8(score.chosen.bytes)).second) top.add(score.chosen.bytes, logprob_of(score.chosen));
  return top;
}

class CompletionWriter : public ChoiceWriter {
 public:
  CompletionWriter(const Field& body, const Model& model, std::string echo, bool scored)
      : ChoiceWriter({"cmpl-", "text_completion", "text_completion"}, body, model),
        echo_(std::move(echo)),
        scored_(scored) {}

  void end(const Reply& reply) override {
    const Json last = choice("", take_scores());
    offset_ = 0;
    end_choice(reply, last, choice(echo_ + reply.text, reply.logprobs));
  }

 private:
  void begin(int /*prompt_tokens*/) override {
    offset_ = 0;
    if (!echo_.empty()) text(echo_);
  }

  void text(std::string_view delta) override { emit_choice(choice(delta, take_scores())); }

  Json choice(std::string_view text, std::span<const TokenLogprobs> scores) {
    if (!scored_) return object({{"text", text}, {"logprobs", nullptr}});
    Json tokens = array(), logprobs = array(), tops = array(), offsets = array();
    for (const TokenLogprobs& score : scores) {
      tokens.push(score.chosen.bytes);
      logprobs.push(logprob_of(score.chosen));
      tops.push(top_json(score));
      offsets.push(offset_);
      offset_ += static_cast<int>(count_characters(score.chosen.bytes));  // A split one counts at its first byte.
    }
    return object(
        {{"text", text},
         {"logprobs",
          object(
              {{"tokens", tokens}, {"token_logprobs", logprobs}, {"top_logprobs", tops}, {"text_offset", offsets}})}});
  }

  std::string echo_;
  bool scored_;
  int offset_ = 0;  // In characters of the answer.
};

Prompt read_prompt(const Field& prompt) {
  if (prompt.required().is_text()) return RawText{prompt.text()};
  if (!prompt.is_array()) prompt.refuse("must be a string or an array of token ids");
  const std::vector<Field> items = prompt.items();
  if (!items.empty() && !items.front().is_number()) {
    if (items.size() > 1) prompt.refuse("holds several prompts; send a request for each, and they are batched");
    return read_prompt(items.front());
  }
  TokenIds ids;
  for (const Field& id : items) ids.push_back(*id.required().integer(0, INT_MAX));
  return ids;
}

}  // namespace

Job read_completion(const Field& body, Context& context) {
  Request request = read_sampling(body);
  request.prompt = read_prompt(body["prompt"]);
  request.max_tokens = request.max_tokens.value_or(kUsualMaxTokens);
  request.schema = read_format(body["response_format"]);
  request.top_logprobs = body["logprobs"].integer(0, kMostTopLogprobs);
  const bool scored = request.top_logprobs.has_value();

  std::string echo;
  if (body["echo"].flag()) {
    const auto* raw = std::get_if<RawText>(&request.prompt);
    if (raw == nullptr || scored) body["echo"].refuse("works only for a prompt of text, and without `logprobs`");
    echo = raw->text;
  }
  return {.request = std::move(request),
          .samples = body["n"].integer(1, kMaxSamples).value_or(1),
          .writer = std::make_unique<CompletionWriter>(body, context.model, std::move(echo), scored)};
}

}  // namespace gemlet::server
