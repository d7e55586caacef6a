// OpenAI's /v1/audio/transcriptions: a form with a sound file, which the model is asked to write down.
#include <algorithm>
#include <functional>

#include "base/ascii.h"
#include "base/utf8.h"
#include "server/dialects/options.h"
#include "server/dialects/unread_options.h"
#include "server/encodings.h"
#include "server/transcript.h"

namespace gemlet::server {
namespace {

class TranscriptWriter : public Writer {
 public:
  TranscriptWriter(Transcription job, bool scored, const Model& model)
      : job_(std::move(job)), scored_(scored), transcript_(job_), model_(model) {}

  uint64_t request_bytes() const override {
    return job_.sound.bytes.size() + 2 * (job_.language.size() + job_.keywords.size() + job_.context.size());
  }

  // The events of all the clips are passed on as those of one answer, with progress in seconds of sound.
  Reply generate(const Request& settings, const EventHandler& on_event) {
    memory_ = MemoryMeter(settings.account, "this transcript", settings.should_stop);
    Reply whole;
    bool accepted = false;
    bool clip_has_text = false;
    const auto pass_on = [&](const Event& event) {
      if (std::holds_alternative<Progress>(event) || std::holds_alternative<Done>(event)) return;
      if (std::holds_alternative<Accepted>(event) && std::exchange(accepted, true)) return;
      const auto* delta = std::get_if<TextDelta>(&event);
      if (delta == nullptr || delta->text.empty() || std::exchange(clip_has_text, true)) return on_event(event);
      on_event(TextDelta{std::string(transcript_.separator_before(delta->text)).append(delta->text)});
    };
    TranscriptionHandlers handlers{
        .generate = [&](const Request& request) { return model_.generate(request, pass_on); },
        .on_segment =
            [&](const Segment& segment) {
              clip_has_text = false;
              transcript_.add(segment);
              memory_.set(transcript_.bytes());
              add_reply(segment.reply, whole);
            }};
    if (is_streamed()) handlers.on_progress = [&](int done, int total) { on_event(Progress{done, total}); };
    transcribe(job_, settings, handlers);
    return whole;
  }

  void end(const Reply& reply) override {
    whole_ = transcript_.summary();
    if (scored_) whole_.add("logprobs", logprobs_json(reply.logprobs));
    emit("transcript.text.done", whole_);
    emit_done();
    close_stream();
  }

 private:
  HttpResponse whole() override {
    if (job_.format == "json") return json_response(std::move(whole_));
    const char* type = job_.format == "verbose_json" ? "application/json"
                       : job_.format == "vtt"        ? "text/vtt; charset=utf-8"
                                                     : "text/plain; charset=utf-8";
    return {.type = type, .body = transcript_.finish()};
  }

  void text(std::string_view delta) override {
    JsonText event = object({{"delta", delta}});
    const std::vector<TokenLogprobs> scores = take_scores();
    emit("transcript.text.delta", scored_ ? event.add("logprobs", logprobs_json(scores)) : event);
  }

  // What the log, the metrics and `end` need of the clips' replies.
  void add_reply(const Reply& reply, Reply& whole) const {
    whole.stats.prompt_tokens += reply.stats.prompt_tokens;
    whole.stats.cached_tokens += reply.stats.cached_tokens;
    whole.stats.generated_tokens += reply.stats.generated_tokens;
    whole.stats.decode_tps = reply.stats.decode_tps;
    if (scored_) whole.logprobs.insert(whole.logprobs.end(), reply.logprobs.begin(), reply.logprobs.end());
  }

  Transcription job_;
  bool scored_;
  MemoryMeter memory_;  // Of `transcript_`.
  Transcript transcript_;
  const Model& model_;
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

  const auto is_file = [](const FormPart& part) { return part.name == "file" && !part.value.empty(); };
  if (std::ranges::count_if(parts, is_file) != 1) {
    form["file"].refuse("must be given once, and hold the sound");
  }
  for (const char* key : {"known_speaker_names", "known_speaker_references"}) {
    if (form[key]) form[key].refuse("is not supported; the model does not tell speakers apart");
  }
  if (const Field times = form["timestamp_granularities"]; times && times.text() != "segment") {
    times.refuse("can only be \"segment\"; the model gives no times for words");
  }
  form["chunking_strategy"].one_of({"auto"});
  // Set one by one, because GCC 12 frees a nested aggregate twice if a later member's value throws.
  Transcription job;
  job.format = form["response_format"].one_of({"json", "text", "srt", "vtt", "verbose_json"});
  job.language = form["language"].or_else(form["languages"]).text();
  job.keywords = form["keywords"].text();
  job.context = form["prompt"].text();
  job.sound.bytes = std::ranges::find_if(parts, is_file)->value;
  const bool scored = form["include"].text() == "logprobs";

  auto writer = std::make_unique<TranscriptWriter>(std::move(job), scored, context.model);
  ParsedRequest parsed{.request = read_sampling(form), .stream = form["stream"].flag()};
  parsed.generate = std::bind_front(&TranscriptWriter::generate, writer.get());
  parsed.writer = std::move(writer);
  parsed.request.lora = context.for_model(form["model"]).model.lora;
  if (scored) parsed.request.top_logprobs = 0;
  check_unread_options(form, context.warnings);
  return parsed;
}

}  // namespace gemlet::server
