#include <memory>

#include "base/stopwatch.h"
#include "base/units.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "gemlet/sound.h"
#include "os/machine.h"
#include "os/process_heap.h"
#include "server/transcript.h"

namespace gemlet::cli {
namespace {

// A file stays on disk, however small. Only a pipe has to be read first.
Media open_recording(const std::filesystem::path& path, const Arguments& arguments) {
  Media sound{.kind = MediaKind::audio, .path = path == "-" ? "/dev/stdin" : path};
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(sound.path, ignored)) sound = read_media(std::move(sound), arguments);
  const SoundReader trial(sound);  // So that a wrong file is refused before a model is downloaded.
  return sound;
}

int write_transcript(server::Transcription& job, Arguments& arguments) {
  keep_heap_small();
  job.sound = open_recording(job.sound.path, arguments);
  arguments.options.keep_prompts = false;
  Engine engine = load_model(arguments);

  server::Transcript transcript(job);
  double seconds = 0;
  const auto on_segment = [&](const server::Segment& segment) {
    seconds = segment.end;
    transcript.add(segment);
    print(transcript.take());
    if (segment.reply.finish_reason == FinishReason::stop) return;
    report(fmt::format("Warning: the text from {} to {} ran out of tokens, and may repeat itself or lack its end.",
                       server::format_timestamp(segment.start), server::format_timestamp(segment.end)));
  };
  ProgressBar bar(ProgressBar::Unit::seconds);
  const std::string label = job.sound.path.filename().string();
  const auto on_progress = [&](int done, int total) {
    if (total > 0) return bar.update(label, done, total);
    if (stderr_is_terminal()) show_status(fmt::format("{} of sound so far", format_duration(done)));
  };

  const Stopwatch working;
  bar.update(label, 0, 1);
  server::transcribe(job, arguments.request,
                     {[&](const Request& request) { return engine.generate(request); }, on_segment, on_progress});
  const std::string rest = transcript.finish();
  print(rest.empty() ? rest : rest + "\n");
  report(fmt::format("{} of sound in {} | peak memory {}", format_duration(seconds), format_duration(working.seconds()),
                     format_bytes(peak_resident_bytes())));
  return kSuccess;
}

}  // namespace

Action transcribe_command(Flags& flags, Arguments& arguments) {
  const auto job = std::make_shared<server::Transcription>();
  const auto add_hint = [&](const std::string& name, const std::string& kind, std::string& hint, const char* help) {
    flags.value(name, kind, help, [name, &hint](const std::string& given) { hint = text_argument(given, name); });
  };
  flags.text("file", "FILE", job->sound.path, "A sound or a film; - is stdin");
  flags.require_once("file");
  add_model(flags, arguments);
  flags.choice("--format", {"text", "srt", "vtt", "json", "verbose_json"}, "What to print (default text)",
               [job](const std::string& format) { job->format = format; });
  add_hint("--language", "CODE", job->language, "The language that is spoken, such as en");
  add_hint("--keywords", "TEXT", job->keywords, "Names and terms that may occur");
  add_hint("--prompt", "TEXT", job->context, "Context, as a guide to spelling and style");
  flags.number("--temperature", arguments.request.sampling.temperature, 0.0F, 2.0F, "For sampling (default 0)");
  flags.number("--max-tokens", arguments.request.max_tokens, 1, kLargestCount,
               "For each clip (default: 25 a second, and 64 more)");
  add_machine(flags, arguments.options);
  return [job, &arguments] { return write_transcript(*job, arguments); };
}

}  // namespace gemlet::cli
