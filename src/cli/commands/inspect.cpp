#include "gemlet/inspect.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/fail.h"
#include "base/units.h"
#include "cli/json.h"
#include "cli/json_findings.h"
#include "cli/model.h"
#include "cli/number_list.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

struct TensorArguments {
  std::optional<std::string> name;
  NumberList rows;
};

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
  if (report.embedding_size > 0) print_row("embedding size", std::to_string(report.embedding_size));
  print_row("vocabulary", std::to_string(report.vocabulary_size));
  print_row("sliding window", fmt::format("{} tokens", report.sliding_window));
  print_row("longest context", fmt::format("{} tokens", report.max_context));
}

void print_host_share(const ModelReport& report) {
  print("\nPlacement:\n");
  const std::string in_memory = fmt::format("{} of the host's memory", format_bytes(report.host_weight_bytes));
  if (report.cpu_layers > 0) {
    print_row("layers on the GPU", std::to_string(report.layers - report.cpu_layers));
    print_row("layers on the CPU", fmt::format("{}, in {}", report.cpu_layers, in_memory));
  } else {
    print_row("experts at hand", fmt::format("of {} layers, in {}", report.host_expert_layers, in_memory));
    if (const int rest = report.layers - report.host_expert_layers; rest > 0) {
      print_row("experts on the drive", fmt::format("of {} layers", rest));
    }
  }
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

  if (report.host_weight_bytes > 0) print_host_share(report);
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

void print_tensor(const TensorReport& report, bool whole_rows) {
  constexpr size_t kFirstValues = 8;
  const ValueStatistics& found = report.statistics;
  print(fmt::format("Tensor: {}\n", report.name));
  print_row("type", report.type);
  print_row("shape", fmt::format("[{}]", fmt::join(report.shape, ", ")));
  print_row("size", format_bytes(report.bytes));
  print_row("min, max", fmt::format("{:.6g}, {:.6g}", found.minimum, found.maximum));
  print_row("mean", fmt::format("{:.6g}", found.mean));
  print_row("rms", fmt::format("{:.6g}", found.rms));
  if (found.non_finite > 0) print_row("infinite or NaN", std::to_string(found.non_finite));
  for (const TensorRow& row : report.rows) {
    const bool is_cut = !whole_rows && row.values.size() > kFirstValues;
    print_row(fmt::format("row {}", row.index),
              is_cut ? fmt::format("{:.6g} ...", fmt::join(std::span(row.values).first(kFirstValues), " "))
                     : fmt::format("{}", fmt::join(row.values, " ")));
  }
}

int show_tensor(const Arguments& arguments, const TensorArguments& tensor) {
  if (!tensor.name) fail(ErrorKind::usage, "--rows needs --tensor");
  const RowChoice choose = [&](int rows) {
    if (tensor.rows.is_given()) return tensor.rows.among(rows);
    return rows > 1 ? std::vector{0, rows - 1} : std::vector{0};
  };
  const TensorReport report = inspect_tensor(locate_model(arguments.model), *tensor.name, choose, stop_requested);
  arguments.json ? print_json(report) : print_tensor(report, tensor.rows.is_given());
  return kSuccess;
}

}  // namespace

Action inspect_command(Flags& flags, Arguments& arguments) {
  const auto tensor = std::make_shared<TensorArguments>();
  add_model(flags, arguments, "model,-m,--model");
  add_json(flags, arguments);
  flags.text("--tensor", "NAME", tensor->name, "Show one weight instead, such as layers.0.mlp.up_proj");
  tensor->rows.add_to(flags, "--rows", "Print these rows of it in full");
  add_machine(flags, arguments.options);
  return [&arguments, tensor] {
    return tensor->name || tensor->rows.is_given() ? show_tensor(arguments, *tensor) : show_model(arguments);
  };
}

}  // namespace gemlet::cli
