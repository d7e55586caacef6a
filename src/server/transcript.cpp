#include "server/transcript.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "gemlet/error.h"
#include "gemlet/sound.h"

namespace gemlet::server {
namespace {

// Speech takes far fewer tokens as text than it does as sound, so only a loop reaches the sum of those and these.
constexpr int kSoundTokensPerSecond = 25;
constexpr int kSpareTokens = 64;

std::string instruction_for(const Transcription& job) {
  std::string text = "Transcribe the following speech segment in its original language. Only output the transcription.";
  if (!job.language.empty()) text += fmt::format(" The language code is {}.", job.language);
  if (!job.keywords.empty()) text += fmt::format(" These words may occur: {}.", job.keywords);
  if (!job.context.empty()) text += fmt::format(" For spelling and style, here is some context: {}", job.context);
  return text;
}

// A blank line would end a cue, and an arrow would start one. Only WebVTT has escapes.
std::string cue_text(std::string_view text, bool is_vtt) {
  std::string line;
  for (const char c : trim(text)) {
    if (static_cast<unsigned char>(c) <= ' ') {
      if (!line.empty() && !line.ends_with(' ')) line += ' ';
    } else if (is_vtt && (c == '&' || c == '<' || c == '>')) {
      line += c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;";
    } else {
      if (c == '>' && line.ends_with("--")) line += ' ';
      line += c;
    }
  }
  return line;
}

// As Whisper defines it. Text that loops has a high one.
double compression_ratio(const std::string& text) {
  std::vector<Bytef> packed(::compressBound(text.size()));
  uLongf size = packed.size();
  const int status = ::compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  if (status != Z_OK) throw std::bad_alloc();
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

// A float would lose the milliseconds of a long recording.
JsonText seconds_json(double seconds) { return JsonText::verbatim(fmt::format("{:.3f}", seconds)); }

JsonText segment_json(int id, const Segment& segment) {
  const Reply& reply = segment.reply;
  JsonText tokens = array();
  double sum = 0;
  for (const TokenLogprobs& score : reply.logprobs) {
    tokens.push(score.chosen.id);
    sum += score.chosen.logprob;
  }
  return object({{"id", id},
                 {"seek", std::llround(100 * segment.start)},
                 {"start", seconds_json(segment.start)},
                 {"end", seconds_json(segment.end)},
                 {"text", reply.text},
                 {"tokens", tokens},
                 {"temperature", segment.temperature},
                 {"avg_logprob", sum / static_cast<double>(std::max<size_t>(reply.logprobs.size(), 1))},
                 {"compression_ratio", compression_ratio(reply.text)},
                 {"no_speech_prob", 0}});  // OpenAI's clients require it, but the model has no such estimate.
}

}  // namespace

void transcribe(const Transcription& job, const Request& settings, const TranscriptionHandlers& handlers) {
  SoundReader reader(job.sound, settings.should_stop, settings.account);
  const double total = handlers.on_progress ? reader.estimate_seconds().value_or(0) : 0;
  const std::string instruction = instruction_for(job);

  reader.read([&](SoundClip clip) {
    Request request = settings;
    Message& message = request.prompt.emplace<Chat>().messages.emplace_back(Message{.content = instruction});
    message.media.emplace_back(std::move(clip.samples)).position = instruction.size();
    const float temperature = request.sampling.temperature.emplace(settings.sampling.temperature.value_or(0));
    request.max_tokens =
        settings.max_tokens.value_or(static_cast<int>(kSoundTokensPerSecond * (clip.end - clip.start)) + kSpareTokens);
    if (job.format == "verbose_json") request.top_logprobs = 0;

    const Segment segment{clip.start, clip.end, temperature, handlers.generate(request)};
    if (segment.reply.finish_reason == FinishReason::cancelled) throw Error(ErrorKind::cancelled, "interrupted");
    handlers.on_segment(segment);
    if (!handlers.on_progress) return;
    handlers.on_progress(static_cast<int>(clip.end), total > 0 ? static_cast<int>(std::max(total, clip.end)) : 0);
  });
}

std::string format_timestamp(double seconds, char decimal_mark) {
  const int64_t milliseconds = std::llround(1000 * seconds);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", milliseconds / 3'600'000, milliseconds / 60'000 % 60,
                     milliseconds / 1000 % 60, decimal_mark, milliseconds % 1000);
}

Transcript::Transcript(const Transcription& job)
    : format_(job.format), language_(job.language), output_(format_ == "vtt" ? "WEBVTT\n\n" : "") {}

std::string_view Transcript::separator_before(std::string_view text) const {
  const auto is_space = [](char c) { return c == ' ' || c == '\n'; };
  return text_.empty() || text.empty() || is_space(text_.back()) || is_space(text.front()) ? "" : " ";
}

void Transcript::add(const Segment& segment) {
  const Reply& reply = segment.reply;
  text_.append(separator_before(reply.text)).append(reply.text);
  seconds_ = segment.end;
  input_tokens_ += reply.stats.prompt_tokens;
  output_tokens_ += reply.stats.generated_tokens;
  was_cut_short_ = was_cut_short_ || reply.finish_reason != FinishReason::stop;

  if (format_ == "text") output_.append(reply.text).push_back('\n');
  if (format_ == "srt" || format_ == "vtt") add_cue(segment);
  if (format_ == "verbose_json") segments_.push(segment_json(count_++, segment));
}

void Transcript::add_cue(const Segment& segment) {
  const bool is_vtt = format_ == "vtt";
  const std::string line = cue_text(repair_utf8(segment.reply.text), is_vtt);
  if (line.empty()) return;
  const char mark = is_vtt ? '.' : ',';
  if (!is_vtt) output_ += fmt::format("{}\n", ++count_);
  output_ += fmt::format("{} --> {}\n{}\n\n", format_timestamp(segment.start, mark),
                         format_timestamp(segment.end, mark), line);
}

JsonText Transcript::summary() const {
  return object({{"text", text_},
                 {"usage", object({{"type", "tokens"},
                                   {"input_tokens", input_tokens_},
                                   {"output_tokens", output_tokens_},
                                   {"total_tokens", input_tokens_ + output_tokens_}})},
                 {"finish_reason", was_cut_short_ ? "length" : "stop"}});
}

std::string Transcript::finish() {
  if (format_ == "json") return summary().text();
  if (format_ != "verbose_json") return take();
  return object({{"task", "transcribe"},
                 {"language", language_.empty() ? "unknown" : language_},
                 {"duration", seconds_json(seconds_)},
                 {"text", text_},
                 {"segments", segments_},
                 {"usage", object({{"type", "duration"}, {"seconds", seconds_json(seconds_)}})},
                 {"finish_reason", was_cut_short_ ? "length" : "stop"}})
      .text();
}

uint64_t Transcript::bytes() const {
  constexpr uint64_t kCopies = 5;  // Each grows by doubling, and is copied into an object that does too.
  return kCopies * (output_.size() + text_.size() + segments_.text().size());
}

}  // namespace gemlet::server
