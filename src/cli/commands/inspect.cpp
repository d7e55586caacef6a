#include "gemlet/inspect.h"

#include "base/fail.h"
#include "base/units.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

void print_row(std::string_view name, std::string_view value) { print(fmt::format("  {:<24} {}\n", name, value)); }

std::string format_count(uint64_t count) {
  const auto value = static_cast<double>(count);
  return value >= 1e9 ? fmt::format("{:.2f} billion", value / 1e9) : fmt::format("{:.1f} million", value / 1e6);
}

void print_model(const std::filesystem::path& path, const ModelReport& report) {
  print(fmt::format("Model: {}\n", path.string()));
  print_row("container", report.container);
  print_row("parameters", format_count(report.parameters));
  for (const NamedBytes& format : report.formats) print_row(format.name + " weights", format_bytes(format.bytes));
  print_row("layers", fmt::format("{} ({} with full attention, {} sharing keys and values)", report.layers,
                                  report.full_attention_layers, report.kv_shared_layers));
  if (report.experts > 0) {
    print_row("experts", fmt::format("{} in a layer, {} for each token", report.experts, report.experts_per_token));
  }
  print_row("hidden size", std::to_string(report.hidden_size));
  print_row("vocabulary", std::to_string(report.vocabulary_size));
  print_row("sliding window", fmt::format("{} tokens", report.sliding_window));
  print_row("longest context", fmt::format("{} tokens", report.max_context));
}

void print_plan(const ModelReport& report) {
  print(fmt::format("\nMemory on {}, with the context full:\n", report.device));
  uint64_t total = 0;
  for (const NamedBytes& item : report.items) {
    print_row(item.name, format_bytes(item.bytes));
    total += item.bytes;
  }
  if (!report.items.empty()) print_row("total", format_bytes(total));
  print_row("budget", fmt::format("{} ({})", format_bytes(report.budget_bytes), report.budget_source));
  print_row("smallest budget", format_bytes(report.minimum_bytes));
  if (!report.refusal.empty()) return;

  print("\nSettings:\n");
  print_row("context", fmt::format("{} tokens", report.context));
  print_row("prefill chunk", fmt::format("{} tokens", report.prefill_chunk));
  if (report.experts == 0) return;
  print_row("experts", report.expert_slots ? fmt::format("streamed through {} slots, of {} in the model",
                                                         *report.expert_slots, report.experts * report.layers)
                                           : "all in memory");
}

int show_model(const Arguments& arguments) {
  const std::filesystem::path path = locate_model(arguments.model);
  const ModelReport report = inspect(path, arguments.options);
  if (arguments.json) {
    print_json(report);
  } else {
    print_model(path, report);
    print_plan(report);
  }
  if (!report.refusal.empty()) fail(ErrorKind::memory, "{}", report.refusal);
  return kSuccess;
}

}  // namespace

Action inspect_command(Flags& flags, Arguments& arguments) {
  add_model(flags, arguments, "model,-m,--model");
  add_json(flags, arguments);
  add_machine(flags, arguments.options);
  return [&arguments] { return show_model(arguments); };
}

}  // namespace gemlet::cli
