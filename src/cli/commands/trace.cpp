#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/units.h"
#include "cli/answer.h"
#include "cli/input.h"
#include "cli/json_findings.h"
#include "cli/model.h"
#include "cli/number_list.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/identity.h"

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

struct TraceArguments {
  std::optional<fs::path> output;
  bool exact = false;
  bool stages = false;
  std::vector<std::string> patterns;
  NumberList layers;
  NumberList positions;

  bool is_filtered() const { return !patterns.empty() || layers.is_given(); }
};

// The file that the trace will replace. Renaming over a link or a device would destroy it, not write to it.
fs::path destination_of(const fs::path& output) {
  if (!output.has_filename() || (fs::exists(output) && !fs::is_regular_file(output))) {
    fail(ErrorKind::io, "cannot write {}: it is not a regular file; give -o a file's name", output.string());
  }
  return fs::weakly_canonical(output);
}

// Replaces the model's name with its path.
const Arguments& with_model_located(Arguments& arguments) {
  arguments.model = locate_model(arguments.model).string();
  return arguments;
}

// A prompt, checked against the model that is to read it.
class TracedPrompt {
 public:
  TracedPrompt(Arguments arguments, const TraceArguments& own)
      : own_(own),
        prompt_(read_prompt(arguments)),
        engine_(load_model(with_model_located(arguments))),
        ids_(engine_.prompt_ids(prompt_)),
        positions_(own.positions.among(static_cast<int>(ids_.size()))),
        filter_{own.patterns},
        recorder_(ids_, positions_) {
    if (own.layers.is_given()) filter_.layers = own.layers.among(engine_.layer_count());
  }

  const TokenIds& ids() const { return ids_; }
  Recorder& recorder() { return recorder_; }

  void run() {
    const EventHandler show = show_progress();
    const auto total = static_cast<int>(ids_.size());
    bool matched = filter_.allows("logits");
    Trace trace;
    trace.should_stop = stop_requested;
    trace.first_logits = positions_.empty() ? 0 : positions_.front();
    int position = trace.first_logits;
    if (own_.output || matched || filter_.allows("lm_head")) {
      trace.on_logits = [&, wanted = own_.output || matched](std::span<const float> logits) {
        if (wanted) recorder_.add({"logits", position, static_cast<int>(logits.size()), logits});
        show(Progress{++position, total});
      };
    }
    if (own_.stages || own_.is_filtered()) {
      trace.wants_stage = [&](std::string_view name) { return filter_.allows(name); };
      trace.on_stage = [&](const StageRows& rows) {
        matched = true;
        recorder_.add(rows);
      };
    }
    show(Progress{0, total});
    engine_.trace(prompt_, trace);
    check_stop();
    if (!matched) fail(ErrorKind::usage, "no stage matches; `gemlet trace --stages` without filters lists them all");
  }

 private:
  const TraceArguments& own_;
  Prompt prompt_;
  Engine engine_;
  TokenIds ids_;
  std::vector<int> positions_;
  StageFilter filter_;
  Recorder recorder_;
};

void print_summaries(std::span<const StageSummary> stages) {
  size_t width = std::string_view("stage").size();
  for (const StageSummary& stage : stages) width = std::max(width, stage.name.size());
  print(fmt::format("{:<{}}{:>16}{:>11}{:>11}{:>11}{:>11}   first values\n", "stage", width, "shape", "min", "max",
                    "mean", "rms"));
  for (const StageSummary& stage : stages) {
    const ValueStatistics& found = stage.statistics;
    print(fmt::format("{:<{}}{:>16}{:>11.4g}{:>11.4g}{:>11.4g}{:>11.4g}   {:.5g}{}\n", stage.name, width,
                      fmt::format("[{}, {}]", stage.rows, stage.width), found.minimum, found.maximum, found.mean,
                      found.rms, fmt::join(stage.first_values, " "),
                      found.non_finite > 0 ? fmt::format("   ({} not finite)", found.non_finite) : ""));
  }
}

void summarize(const Arguments& arguments, const TraceArguments& own) {
  TracedPrompt traced(arguments, own);
  traced.run();
  const std::vector<StageSummary> stages = traced.recorder().summaries();
  arguments.json ? print_json(traced.ids(), stages, /*with_statistics=*/true) : print_summaries(stages);
}

void record(const Arguments& arguments, const TraceArguments& own) {
  const fs::path destination = destination_of(*own.output);
  OutputFile file(fmt::format("{}.{}.partial", destination.string(), process_id()));
  const RemoveOnExit unfinished(file.path());
  file.clear();

  TracedPrompt traced(arguments, own);
  traced.recorder().keep_values(file.path().string() + "-rows");
  traced.run();
  traced.recorder().write(file, stop_requested);
  file.publish_as(destination);

  const std::vector<StageSummary> stages = traced.recorder().summaries();
  if (arguments.json) print_json(traced.ids(), stages, /*with_statistics=*/false);
  report(fmt::format("Wrote {} positions{} to {} ({})", stages.back().rows,
                     stages.size() > 1 ? fmt::format(" of {} stages", stages.size()) : "", own.output->string(),
                     format_bytes(file.size())));
}

int trace(Arguments arguments, const TraceArguments& own) {
  Options& options = arguments.options;
  if (own.exact && options.device != Device::automatic && options.device != Device::cpu)
    fail(ErrorKind::usage, "--exact runs on the CPU; leave out --device");
  options.draft = "off";
  if (own.exact) {
    options.device = Device::cpu;
    options.isa = "plain";
  }
  own.output ? record(arguments, own) : summarize(arguments, own);
  return kSuccess;
}

}  // namespace

Action trace_command(Flags& flags, Arguments& arguments) {
  const auto own = std::make_shared<TraceArguments>();
  add_model(flags, arguments);
  add_json(flags, arguments);
  flags.text("-o,--output", "FILE", own->output, "The safetensors file to write (default: print a summary)");
  flags.toggle("--exact", own->exact, "Compute in plain float32, on the CPU");
  flags.toggle("--stages", own->stages, "Record every stage, not only the logits");
  flags.repeated("--stage", "PATTERN", "Record the stages of this name, such as k_norm or 'mlp.*'; may be repeated",
                 [own](const std::string& pattern) { own->patterns.push_back(pattern); });
  own->layers.add_to(flags, "--layers", "Record the stages of these layers");
  own->positions.add_to(flags, "--positions", "Keep only these positions");
  add_prompt(flags, arguments);
  add_machine(flags, arguments.options);
  return [&arguments, own] { return trace(arguments, *own); };
}

}  // namespace gemlet::cli
