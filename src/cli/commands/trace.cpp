#include <unistd.h>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/output_file.h"
#include "base/units.h"
#include "cli/answer.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

namespace fs = std::filesystem;

template <class T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// The file that the trace will replace. Renaming over a link or a device would destroy it, not write to it.
fs::path destination_of(const fs::path& output) {
  if (!output.has_filename() || (fs::exists(output) && !fs::is_regular_file(output))) {
    fail(ErrorKind::io, "cannot write {}: it is not a regular file; give -o a file's name", output.string());
  }
  return fs::weakly_canonical(output);
}

// The start of a safetensors file whose data is the ids, then the logits.
void write_header(OutputFile& file, uint64_t positions, uint64_t vocabulary_size) {
  const uint64_t ids_end = positions * sizeof(int32_t);
  const uint64_t logits_end = ids_end + positions * vocabulary_size * sizeof(float);
  std::string json = fmt::format(R"({{"ids":{{"dtype":"I32","shape":[{0}],"data_offsets":[0,{2}]}},)"
                                 R"("logits":{{"dtype":"F32","shape":[{0},{1}],"data_offsets":[{2},{3}]}}}})",
                                 positions, vocabulary_size, ids_end, logits_end);
  json.resize(round_up(json.size(), 8), ' ');
  const uint64_t json_size = json.size();
  file.append(bytes_of(std::span(&json_size, 1)));
  file.append(json);
}

int record(const Arguments& arguments, const fs::path& output) {
  const fs::path destination = destination_of(output);
  const Prompt prompt = read_prompt(arguments);
  OutputFile file(fmt::format("{}.{}.partial", destination.string(), ::getpid()));
  const RemoveOnExit unfinished(file.path());
  file.clear();

  Engine engine = load_model(arguments);
  const TokenIds ids = engine.prompt_ids(prompt);
  write_header(file, ids.size(), engine.vocabulary_size());
  file.append(bytes_of(std::span(ids)));

  const EventHandler show = show_progress();
  Progress progress{.total = static_cast<int>(ids.size())};
  show(progress);
  const LogitsHandler write = [&](std::span<const float> logits) {
    file.append(bytes_of(logits));
    progress.done += static_cast<int>(logits.size() / engine.vocabulary_size());
    show(progress);
  };
  engine.trace(ids, write, stop_requested);
  check_stop();

  file.publish_as(destination);
  report(fmt::format("Wrote {} positions to {} ({})", ids.size(), output.string(),  //
                     format_bytes(file.size())));
  return kSuccess;
}

}  // namespace

Action trace_command(Flags& flags, Arguments& arguments) {
  const auto output = std::make_shared<fs::path>();
  add_model(flags, arguments);
  flags.text("-o,--output", "FILE", *output, "The file to write");
  flags.require_once("--output");
  add_prompt(flags, arguments);
  add_machine(flags, arguments.options);
  return [&arguments, output] { return record(arguments, *output); };
}

}  // namespace gemlet::cli
