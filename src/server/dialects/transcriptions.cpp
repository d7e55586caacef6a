// OpenAI's /v1/audio/transcriptions: a form with a sound file, which the model is asked to write down.
#include <fmt/core.h>

#include "base/ascii.h"
#include "server/dialects/options.h"
#include "server/encodings.h"
#include "text/utf8.h"

namespace gemlet::server {
namespace {

// Speech takes far fewer tokens as text than the 25 a second that it takes as sound, so only a loop reaches the sum of
// the prompt's and these.
constexpr int kSpareTokens = 64;

class TranscriptWriter : public Writer {
 public:
  TranscriptWriter(bool as_text, bool scored) : as_text_(as_text), scored_(scored) {}

  void end(const Reply& reply) override {
    const Stats& stats = reply.stats;
    text_ = reply.text;
    whole_ = with_scores(object({{"text", text_}}), reply.logprobs);
    whole_.add("usage", object({{"type", "tokens"},
                                {"input_tokens", stats.prompt_tokens},
                                {"output_tokens", stats.generated_tokens},
                                {"total_tokens", stats.prompt_tokens + stats.generated_tokens}}));
    whole_.add("finish_reason", reply.finish_reason == FinishReason::stop ? "stop" : "length");
    emit("transcript.text.done", whole_);
    emit_done();
  }

  HttpResponse finish() override {
    return as_text_ ? HttpResponse{.type = "text/plain; charset=utf-8", .body = text_ + "\n"} : json_response(whole_);
  }

 private:
  void text(std::string_view delta) override {
    emit("transcript.text.delta", with_scores(object({{"delta", delta}}), take_scores()));
  }

  Json with_scores(Json json, std::span<const TokenLogprobs> scores) const {
    return scored_ ? json.add("logprobs", logprobs_json(scores)) : json;
  }

  bool as_text_;
  bool scored_;
  std::string text_;
  Json whole_;
};

// The form as a JSON object, less the file. Lists, which come as repeated parts named `name[]`, are joined by commas.
JsonValue form_as_json(const std::vector<FormPart>& parts) {
  using Kind = JsonValue::Kind;
  JsonValue form{.kind = Kind::object};
  for (const auto& [name, value] : parts) {
    const std::string key(name.substr(0, name.find('[')));
    if (key == "file" || value.empty()) continue;
    if (name.ends_with("[]") && !form.children.empty() && form.children.back().key == key) {
      form.children.back().text += ", " + repair_utf8(value);
      continue;
    }
    JsonValue member{.kind = Kind::string, .key = key, .text = repair_utf8(value)};
    const bool is_prose = key == "prompt" || key == "keywords" || key == "stop";
    const std::string lower = lower_case(value);
    if (!is_prose && (lower == "true" || lower == "false")) member = {.kind = Kind::boolean, .key = key, .text = lower};
    char* end = nullptr;
    std::strtod(member.text.c_str(), &end);
    if (!is_prose && *end == '\0') member.kind = Kind::number;
    form.children.push_back(std::move(member));
  }
  return form;
}

std::string instruction(const Field& form) {
  std::string text = "Transcribe the following speech segment in its original language. Only output the transcription.";
  if (const Field language = form["language"].or_else(form["languages"])) {
    text += fmt::format(" The language code is {}.", language.text());
  }
  if (form["keywords"]) text += fmt::format(" These words may occur: {}.", form["keywords"].text());
  if (form["prompt"]) text += fmt::format(" For spelling and style, here is some context: {}", form["prompt"].text());
  return text;
}

}  // namespace

Job read_transcription(HttpRequest& request, Context& context) {
  const std::string body = std::move(request.body);
  const std::vector<FormPart> parts = parse_form(request.header("content-type"), body);
  const JsonValue root = form_as_json(parts);
  const Field form(root);

  Message message{.content = instruction(form)};
  for (const FormPart& part : parts) {
    if (part.name == "file" && !part.value.empty()) {
      message.media.push_back(
          {.kind = MediaKind::audio, .bytes = std::string(part.value), .position = message.content.size()});
    }
  }
  if (message.media.size() != 1) form["file"].refuse("must be given once, and hold the sound");
  for (const char* key : {"timestamp_granularities", "known_speaker_names", "known_speaker_references"}) {
    if (form[key]) form[key].refuse("is not supported; the model gives neither times nor speakers");
  }
  form["chunking_strategy"].one_of({"auto"});
  const bool as_text = form["response_format"].one_of({"json", "text"}) == "text";
  const bool scored = form["include"].text() == "logprobs";

  Job job{.request = read_sampling(form),
          .stream = form["stream"].flag(),
          .writer = std::make_unique<TranscriptWriter>(as_text, scored),
          .prepare = [&model = context.model](Request& ready) {
            if (!ready.max_tokens) ready.max_tokens = model.count_tokens(ready) + kSpareTokens;
          }};
  job.request.prompt.emplace<Chat>().messages.push_back(std::move(message));
  job.request.sampling.temperature = job.request.sampling.temperature.value_or(0);
  if (scored) job.request.top_logprobs = 0;
  check_unread_options(form, context.warnings);
  return job;
}

}  // namespace gemlet::server
