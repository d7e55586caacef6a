// OpenAI's /v1/audio/transcriptions: a form with a sound file, which the model is asked to write down.
#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/utf8.h"
#include "gemlet/markers.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"
#include "server/encodings.h"

namespace gemlet::server {
namespace {

// Speech takes far fewer tokens as text than the 25 a second that it takes as sound, so only a loop reaches the sum of
// the prompt's and these.
constexpr int kSpareTokens = 64;
constexpr double kSecondsPerSoundToken = 0.04;

class TranscriptWriter : public Writer {
 public:
  TranscriptWriter(std::string_view format, bool scored, std::string language, const Model& model)
      : format_(format), scored_(scored), language_(std::move(language)), model_(model) {}

  uint64_t request_bytes() const override { return language_.size(); }

  void end(const Reply& reply) override {
    const Stats& stats = reply.stats;
    text_ = reply.text;
    whole_ = with_scores(object({{"text", text_}}), reply.logprobs);
    whole_.add("usage", object({{"type", "tokens"},
                                {"input_tokens", stats.prompt_tokens},
                                {"output_tokens", stats.generated_tokens},
                                {"total_tokens", stats.prompt_tokens + stats.generated_tokens}}));
    const std::string_view reason = reply.finish_reason == FinishReason::stop ? "stop" : "length";
    whole_.add("finish_reason", reason);
    emit("transcript.text.done", whole_);
    emit_done();
    close_stream();
    if (format_ != "verbose_json") return;

    const auto slots = std::ranges::count(reply.prompt_ids, model_.tokenize(kAudioMarkers.slot).front());
    const double seconds = static_cast<double>(slots) * kSecondsPerSoundToken;
    whole_ = object({{"task", "transcribe"},
                     {"language", language_.empty() ? "unknown" : language_},
                     {"duration", seconds},
                     {"text", text_},
                     {"usage", object({{"type", "duration"}, {"seconds", seconds}})},
                     {"finish_reason", reason}});
  }

 private:
  HttpResponse whole() override {
    return format_ == "text" ? HttpResponse{.type = "text/plain; charset=utf-8", .body = text_ + "\n"}
                             : json_response(whole_);
  }

  void text(std::string_view delta) override {
    emit("transcript.text.delta", with_scores(object({{"delta", delta}}), take_scores()));
  }

  JsonText with_scores(JsonText json, std::span<const TokenLogprobs> scores) const {
    return scored_ ? json.add("logprobs", logprobs_json(scores)) : json;
  }

  std::string format_;
  bool scored_;
  std::string language_;  // As the request gave it; the model is not asked.
  const Model& model_;
  std::string text_;
  JsonText whole_;
};

// The form as a JSON object, less the file. Lists, which come as repeated parts named `name[]`, are joined by commas.
JsonValue form_as_json(const std::vector<FormPart>& parts) {
  JsonValue form{.kind = JsonValue::Kind::object};
  for (const auto& [name, value] : parts) {
    const std::string key(name.substr(0, name.find('[')));
    if (key == "file" || value.empty()) continue;
    if (name.ends_with("[]") && !form.children.empty() && form.children.back().key == key) {
      form.children.back().text += ", " + repair_utf8(value);
      continue;
    }
    JsonValue member{.kind = JsonValue::Kind::string, .key = key, .text = repair_utf8(value)};
    const bool is_prose = key == "prompt" || key == "keywords" || key == "stop";
    const std::string lower = lower_case(value);
    if (!is_prose && (lower == "true" || lower == "false"))
      member = {.kind = JsonValue::Kind::boolean, .key = key, .text = lower};
    char* end = nullptr;
    std::strtod(member.text.c_str(), &end);
    if (!is_prose && *end == '\0') member.kind = JsonValue::Kind::number;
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

ParsedRequest read_transcription(HttpRequest& request, Context& context) {
  const Reservation body_memory = std::move(request.memory);
  const std::string body = std::move(request.body);
  const std::vector<FormPart> parts = parse_form(request.header("content-type"), body);
  constexpr uint64_t kCopiesOfText = 12;  // Four, and a stray byte becomes three.
  for (const FormPart& part : parts) {
    context.memory.add(2 * sizeof(JsonValue) + part.name.size() +
                       (part.name == "file" ? 1 : kCopiesOfText) * part.value.size());
  }
  const JsonValue root = form_as_json(parts);
  const Field form(root, &context.memory);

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
  const std::string_view format = form["response_format"].one_of({"json", "text", "verbose_json"});
  const bool scored = form["include"].text() == "logprobs";

  ParsedRequest parsed{
      .request = read_sampling(form),
      .stream = form["stream"].flag(),
      .writer = std::make_unique<TranscriptWriter>(format, scored, form["language"].text(), context.model),
      .prepare = [&model = context.model](ParsedRequest& whole) {
        Request& ready = whole.request;
        if (ready.max_tokens) return;
        ready.max_tokens =
            static_cast<int>(model.prompt_ids(ready.prompt, ready.should_stop, ready.account).size()) + kSpareTokens;
      }};
  parsed.request.prompt.emplace<Chat>().messages.push_back(std::move(message));
  parsed.request.sampling.temperature = parsed.request.sampling.temperature.value_or(0);
  parsed.request.lora = context.for_model(form["model"]).model.lora;
  if (scored) parsed.request.top_logprobs = 0;
  check_unread_options(form, context.warnings);
  return parsed;
}

}  // namespace gemlet::server
