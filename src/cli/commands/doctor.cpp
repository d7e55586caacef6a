#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/units.h"
#include "cli/command_line.h"
#include "cli/input.h"
#include "cli/json_object.h"
#include "cli/signals.h"
#include "gemlet/inspect.h"
#include "gemlet/limits.h"
#include "gemlet/model_store.h"
#include "lab/backend_choice.h"
#include "lab/self_check.h"
#include "os/machine.h"

namespace gemlet::cli {
namespace {

// Long enough for the kernels that read prompts, and short enough for plain float32.
constexpr std::string_view kSampleText = "The quick brown fox jumps over the lazy dog, and 12 + 30 is 42.";

// Prints each finding as it comes, so that a crash still leaves a report. For --json it gathers them instead.
class Findings {
 public:
  explicit Findings(bool as_json) : as_json_(as_json) {}

  void begin(const std::string& key, std::string_view heading) {
    if (!as_json_) print(fmt::format("{}{}\n", section_.empty() ? "" : "\n", heading));
    section_ = key;
  }

  void add(const std::string& key, const OrderedJson& value, std::string_view shown) {
    all_[section_][key] = value;
    std::string label = key.ends_with("_bytes") ? key.substr(0, key.rfind('_')) : key;
    std::ranges::replace(label, '_', ' ');
    if (!as_json_) print(fmt::format("  {:<18} {}\n", label, shown));
  }
  void add(const std::string& key, const std::string& text) { add(key, text, text); }

  void finish() const {
    if (as_json_) print_object(all_);
  }

 private:
  bool as_json_;
  std::string section_;
  OrderedJson all_;
};

std::string last_part(const std::filesystem::path& path) {
  const std::filesystem::path plain = path.lexically_normal();
  return plain.has_filename() ? plain.filename() : plain.parent_path().filename();
}

// A report is for others to read, and the folders above a model are none of their business.
std::string without_folders(std::string text, const std::filesystem::path& model) {
  const std::string folders = model.string().substr(0, model.string().rfind(last_part(model)));
  if (folders.size() < 2) return text;
  for (size_t at = 0; (at = text.find(folders, at)) != std::string::npos;) text.erase(at, folders.size());
  return text;
}

void describe_machine(Findings& findings) {
  const FreeMemory memory = free_memory();
  findings.begin("machine", "Machine");
  findings.add("gemlet", GEMLET_VERSION);
  findings.add("compiler", __VERSION__);
  findings.add("system", system_name());
  findings.add("processor", processor_name());
  findings.add("cores", usable_cores(), std::to_string(usable_cores()));
  findings.add("free_memory_bytes", memory.bytes,
               format_bytes(memory.bytes) + (memory.limited_by_cgroup ? " in the cgroup" : ""));
}

void describe_backends(Findings& findings, const Options& options) {
  findings.begin("back_ends", "Back ends");
  for (const BackendVerdict& backend : explain_backend_choice(options)) findings.add(backend.name, backend.status);
}

std::filesystem::path find_without_network(const std::string& model) {
  try {
    return locate_offline(model);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::network) throw;
    fail(ErrorKind::model, "{0} is not on this machine, and doctor downloads nothing; run `gemlet pull {0}` first",
         model);
  }
}

void describe_model(Findings& findings, const std::filesystem::path& path, const Options& options) {
  const ModelReport report = inspect(path, options);
  std::vector<std::string> formats;
  for (const NamedBytes& format : report.formats) formats.push_back(format_bytes(format.bytes) + " " + format.name);
  findings.add("kind", fmt::format("{} model, {} layers of width {}{}",
                                   report.embedding_size > 0 ? "embedding" : "chat", report.layers, report.hidden_size,
                                   report.experts > 0 ? fmt::format(", {} experts", report.experts) : ""));
  findings.add("weights", fmt::format("{}: {}", report.container, fmt::join(formats, ", ")));
  findings.add("budget_bytes", report.budget_bytes,
               fmt::format("{} ({})", format_bytes(report.budget_bytes), report.budget_source));
  findings.add("device", report.device);
  if (report.expert_slots) findings.add("expert_slots", *report.expert_slots, std::to_string(*report.expert_slots));
  std::vector<std::string> notes = Engine(path, options).notes();
  for (std::string& note : notes) note = without_folders(note, path);
  if (!notes.empty()) findings.add("notes", notes, fmt::to_string(fmt::join(notes, "; ")));
}

void show_phase(std::string_view phase) {
  if (stderr_is_terminal()) show_status(phase);
}

// Returns whether the two paths agree.
bool describe_check(Findings& findings, const SelfCheck& check) {
  const std::vector<StageErrors>& stages = check.comparison.stages;
  const auto add_stage = [&](const std::string& key, const StageErrors& stage) {
    findings.add(
        key,
        {{"name", stage.name},
         {"median", stage.median},
         {"worst", stage.worst},
         {"allowed_median", stage.allowed_median},
         {"allowed_worst", stage.allowed_worst}},
        fmt::format("{}: median error {:.3f}% of {:.3f}% allowed, worst {:.3f}% of {:.3f}%", stage.name,
                    100 * stage.median, 100 * stage.allowed_median, 100 * stage.worst, 100 * stage.allowed_worst));
  };
  findings.add("tokens", check.tokens, std::to_string(check.tokens));
  findings.add("stages", stages.size(), std::to_string(stages.size()));
  add_stage("last_stage", stages.back());
  const auto departing = std::ranges::find(stages, true, &StageErrors::departs);
  if (departing == stages.end()) {
    findings.add("first_divergence", nullptr, "none: the two agree, within rounding, at every stage");
    return true;
  }
  findings.add("first_divergence", departing->name);
  add_stage("its_errors", *departing);
  return false;
}

int examine(Arguments arguments) {
  Findings findings(arguments.json);
  describe_machine(findings);
  describe_backends(findings, arguments.options);
  bool is_well = false;
  std::filesystem::path path = arguments.model;
  try {
    findings.begin("model", "Model");
    findings.add("name", is_demo(arguments.model) ? "demo (a toy; give -m to check your own)" : last_part(path));
    path = find_without_network(arguments.model);
    watch_model(path);
    describe_model(findings, path, arguments.options);

    findings.begin("check", "Fast path against float32");
    if (arguments.image_tokens == 0) arguments.image_tokens = kImageTokenBudgets.front();
    const RawText prompt{arguments.prompt.value_or(std::string(kSampleText)), read_media(arguments)};
    const SelfCheck check = check_against_float32(path, arguments.options, prompt, show_phase);
    clear_status();
    is_well = describe_check(findings, check);
  } catch (const Error& error) {
    const std::string message = without_folders(error.what(), path);
    if (!arguments.json || error.kind() == ErrorKind::cancelled) throw Error(error.kind(), message);
    findings.add("error", message);
  }
  findings.finish();
  return is_well ? kSuccess : kFailure;
}

}  // namespace

Action doctor_command(Flags& flags, Arguments& arguments) {
  const auto own = std::make_shared<Arguments>(arguments);
  own->model = "demo";
  add_model(flags, *own, "model,-m,--model");
  add_json(flags, *own);
  flags.heading("What to check on");
  flags.text("--text", "TEXT", own->prompt, "In place of one short sentence");
  add_media(flags, *own);
  add_machine(flags, own->options);
  return [own] { return examine(*own); };
}

}  // namespace gemlet::cli
