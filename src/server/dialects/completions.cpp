// OpenAI's /v1/completions: text or token ids, continued as they stand.
#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/utf8.h"
#include "gemlet/markers.h"
#include "server/dialects/choice_writer.h"
#include "server/dialects/options.h"

namespace gemlet::server {
namespace {

constexpr int kUsualMaxTokens = 16;  // OpenAI's default on this route.
constexpr size_t kMaxPrompts = 256;
constexpr int64_t kMaxEchoedScores = 600'000;  // Enough for the longest context with `logprobs` of 1.

// The tokens are keys here, and pieces of characters all look alike. The likeliest of those is kept.
JsonText top_json(const TokenLogprobs& score) {
  JsonText top = object();
  std::set<std::string> seen;
  for (const TokenScore& token : score.top) {
    if (seen.insert(repair_utf8(token.bytes)).second) top.add(token.bytes, logprob_of(token));
  }
  if (seen.insert(repair_utf8(score.chosen.bytes)).second) top.add(score.chosen.bytes, logprob_of(score.chosen));
  return top;
}

class CompletionWriter : public ChoiceWriter {
 public:
  // `echoes` has the text of each prompt, or nothing.
  CompletionWriter(const Field& body, const Model& model, std::vector<std::string> echoes, bool scored)
      : ChoiceWriter({"cmpl-", "text_completion", "text_completion"}, body, model),
        echoes_(std::move(echoes)),
        scored_(scored) {}

  uint64_t request_bytes() const override {
    uint64_t bytes = 0;
    for (const std::string& text : echoes_) bytes += text.size();
    return bytes;
  }

  void end(const Reply& reply) override {
    const JsonText last = choice(std::exchange(unsent_echo_, {}), take_scores());
    offset_ = 0;
    end_choice(reply, last, is_streamed() ? object() : choice(echo() + reply.text, reply.logprobs));
  }

 private:
  uint64_t repeated_bytes() const override { return echoes_.empty() ? 0 : quoted_bytes(echoes_[prompt_index()]); }

  void begin(int /*prompt_tokens*/) override {
    offset_ = 0;
    unsent_echo_ = echo();
    if (!scored_ && !unsent_echo_.empty()) text("");  // Scores come only as the prompt is read.
  }

  void text(std::string_view delta) override {
    emit_choice(choice(std::exchange(unsent_echo_, {}).append(delta), take_scores()));
  }

  std::string echo() const { return echoes_.empty() ? "" : echoes_[prompt_index()]; }

  JsonText choice(std::string_view text, std::span<const TokenLogprobs> scores) {
    if (!scored_) return object({{"text", text}, {"logprobs", nullptr}});
    JsonText tokens = array(), logprobs = array(), tops = array(), offsets = array();
    for (const TokenLogprobs& score : scores) {
      const bool is_first = std::isnan(score.chosen.logprob);  // Of the prompt, which nothing predicts.
      tokens.push(score.chosen.bytes);
      logprobs.push(is_first ? JsonText() : JsonText(logprob_of(score.chosen)));
      tops.push(is_first ? JsonText() : top_json(score));
      offsets.push(offset_);
      if (is_first && score.chosen.bytes == kBegin && !echo().starts_with(kBegin)) continue;
      offset_ += static_cast<int>(count_characters(score.chosen.bytes));  // A split one counts at its first byte.
    }
    return object(
        {{"text", text},
         {"logprobs",
          object(
              {{"tokens", tokens}, {"token_logprobs", logprobs}, {"top_logprobs", tops}, {"text_offset", offsets}})}});
  }

  std::vector<std::string> echoes_;
  bool scored_;
  std::string unsent_echo_;
  int offset_ = 0;  // In characters of the choice's text.
};

Prompt read_prompt(const Field& prompt) {
  if (prompt.required().is_text()) return RawText{prompt.text()};
  if (!prompt.is_array()) prompt.refuse("must be a string or an array of token ids");
  return read_token_ids(prompt);
}

std::vector<Prompt> read_prompts(const Field& field) {
  const std::vector<Field> items = field.is_array() ? field.items() : std::vector<Field>();
  std::vector<Prompt> prompts;
  if (items.empty() || items.front().is_number()) {
    prompts.push_back(read_prompt(field));
    return prompts;
  }
  if (items.size() > kMaxPrompts) field.refuse(fmt::format("may hold {} prompts at most", kMaxPrompts));
  for (const Field& item : items) prompts.push_back(read_prompt(item));
  return prompts;
}

// Checks every prompt before the first is answered. `scores` is how many are reported for each of their tokens.
void check_prompts(const ParsedRequest& parsed, int64_t scores, const Model& model) {
  const Request& request = parsed.request;
  const auto count = [&](const Prompt& prompt) {
    return scores * std::ssize(model.prompt_ids(prompt, request.should_stop, request.account));
  };
  int64_t total = count(request.prompt);
  for (const Prompt& prompt : parsed.more_prompts) total += count(prompt);
  if (total <= kMaxEchoedScores) return;
  throw ApiError(
      400,
      fmt::format(
          "`echo` would report {} log-probabilities, past the limit of {}; send fewer prompts, or lower `logprobs`",
          total, kMaxEchoedScores),
      "echo");
}

}  // namespace

ParsedRequest read_completion(const Field& body, Context& context) {
  ParsedRequest parsed{.request = read_sampling(body), .samples = read_samples(body)};
  Request& request = parsed.request;
  request.max_tokens = request.max_tokens.value_or(kUsualMaxTokens);
  request.schema = read_schema(body, body["response_format"]);
  request.top_logprobs = body["logprobs"].or_else(body["n_probs"]).integer(0, kMostTopLogprobs);
  request.score_all_tokens = body["echo"].flag() && request.top_logprobs;

  std::vector<Prompt> prompts = read_prompts(body["prompt"]);
  std::vector<std::string> echoes;
  for (const Prompt& prompt : prompts) {
    const auto* raw = std::get_if<RawText>(&prompt);
    if (!body["add_special_tokens"].flag(true) && raw != nullptr) {
      body["add_special_tokens"].refuse("must be true; send token ids for a prompt without <bos>");
    }
    if (!body["echo"].flag()) continue;
    if (raw != nullptr) context.memory.add(raw->text.size());
    echoes.push_back(raw ? raw->text
                         : detokenize(std::get<TokenIds>(prompt), context.model, /*copies=*/2, context.memory));
  }
  request.prompt = std::move(prompts.front());
  parsed.more_prompts.assign(std::make_move_iterator(prompts.begin() + 1), std::make_move_iterator(prompts.end()));
  if (const int scores = request.score_all_tokens ? parsed.samples * (*request.top_logprobs + 1) : 0;
      scores > 0 || prompts.size() > 1) {
    parsed.prepare = [scores, &model = context.model](const ParsedRequest& ready) {
      check_prompts(ready, scores, model);
    };
  }
  parsed.writer =
      std::make_unique<CompletionWriter>(body, context.model, std::move(echoes), request.top_logprobs.has_value());
  return parsed;
}

}  // namespace gemlet::server
