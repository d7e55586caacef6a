#include "lab/convert/convert.h"

#include "base/units.h"
#include "cli/model.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

struct ConvertArguments {
  std::filesystem::path output;
  Conversion conversion{.should_stop = stop_requested};
  bool split = false;
};

int write_checkpoint(const Arguments& arguments, const ConvertArguments& own) {
  const std::filesystem::path model = locate_model(arguments.model);
  Conversion conversion = own.conversion;
  const bool quantizes = conversion.bits || conversion.group || !(own.split || conversion.npy_tables);
  if (own.split) {
    conversion.layout = Conversion::Layout::split;
  } else if (!quantizes) {
    conversion.layout = Conversion::Layout::none;
  }
  if (quantizes && !conversion.bits) conversion.bits = default_bits(model);
  ProgressBar bar(ProgressBar::Unit::bytes);
  conversion.on_progress = [&](uint64_t done, uint64_t total) { bar.update("converting", done, total); };

  const ConversionResult result = convert(model, own.output, conversion);
  for (const std::string& note : result.notes) report(note);
  report(fmt::format("Wrote {} of weights to {}", format_bytes(result.bytes), own.output.string()));
  return kSuccess;
}

}  // namespace

Action convert_command(Flags& flags, Arguments& arguments) {
  constexpr int kMostConvertThreads = 256;
  const auto own = std::make_shared<ConvertArguments>();
  add_model(flags, arguments);
  flags.text("-o,--output", "DIR", own->output, "The folder to make");
  flags.require_once("--output");
  flags.choice("--bits", {"2", "3", "4", "5", "6", "8"},
               "Quantise to MLX's affine format (default 4; 8 for embeddings)",
               [own](const std::string& bits) { own->conversion.bits = std::stoi(bits); });
  flags.choice("--group", {"32", "64", "128"}, "Values that share a scale (default 64; QAT weights keep their own 32)",
               [own](const std::string& group) { own->conversion.group = std::stoi(group); });
  flags.toggle("--split", own->split, "Give each layer's experts a file; without --bits, weights stay as they are");
  flags.toggle("--npy", own->conversion.npy_tables, "Write the embedding tables as .npy; without --bits, only those");
  flags.number("--threads", own->conversion.threads, 1, kMostConvertThreads, "Threads (default: one for each core)");
  return [&arguments, own] { return write_checkpoint(arguments, *own); };
}

}  // namespace gemlet::cli
