#define XXH_INLINE_ALL
#include <xxhash.h>

#include <memory>
#include <unordered_map>

#include "base/ascii.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "cli/batch/rows.h"
#include "cli/batch/runner.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "os/machine.h"
#include "os/process_heap.h"
#include "server/served_engine.h"

namespace gemlet::cli {
namespace {

constexpr int64_t kMostRows = 1'000'000;
constexpr uint64_t kLargestRow = 64 * kMiB;
constexpr int kMostRowsAtOnce = 256;
constexpr int kUsualRowsAtOnce = 8;  // On a CPU. A GPU's further threads come out of its own allowance.

struct BatchArguments {
  std::filesystem::path input;
  std::filesystem::path output;
  std::string column = "prompt";
  int parallel = 0;
};

std::string name_of_model(const Arguments& arguments) {
  std::error_code ignored;
  return std::filesystem::exists(arguments.model, ignored) ? adapter_name(arguments.model) : arguments.model;
}

// A path counts in full, as the fine-tunes of two runs often have the same last name.
std::string identity_of(const std::string& given) {
  std::error_code is_no_path;
  const std::filesystem::path whole = std::filesystem::canonical(given, is_no_path);
  return is_no_path ? given : whole.string();
}

// Sorts the rows of the input into those that have an answer already, and those that are queued.
class RowSorter {
 public:
  RowSorter(const Arguments& arguments, const ResultFormat& format, ResultFile& results, RowQueue& queue)
      : model_(fmt::format("{}\n{}", identity_of(arguments.model), identity_of(arguments.options.lora))),
        format_(format),
        results_(results),
        queue_(queue) {}

  void take(BatchRow row) {
    if (++rows_ > kMostRows) fail(ErrorKind::usage, "a batch may have {} rows at most; split the file", kMostRows);
    if (!row.custom_id.empty()) {
      const auto [first, is_new] = lines_.emplace(XXH3_64bits(row.custom_id.data(), row.custom_id.size()), row.line);
      if (!is_new) {  // Its result must not be taken for that of the first.
        row.fault = fmt::format("line {} has the id {} too", first->second, server::excerpt(row.custom_id));
        row.custom_id.clear();
      }
    }
    const std::string place = fmt::format("line {}", row.line);
    if (!row.fault.empty()) {
      row.body = place;  // So that no two rows have one request id.
      if (faults_++ == 0) first_fault_ = fmt::format("{}: {}", place, row.fault);
    }
    const PendingRow pending{request_id_of(row), row.custom_id, place, row.fault, format_.repeat_cells(row.cells)};
    if (!results_.claim_answer(pending.request_id)) queue_.push(pending, row.url, row.body);
  }

  // Returns how many have an answer.
  int64_t finish(const std::string& input_name) {
    if (rows_ == 0) fail(ErrorKind::usage, "{} has no rows", input_name);
    if (faults_ == rows_) fail(ErrorKind::usage, "no row of {} can be run; {}", input_name, first_fault_);
    results_.check_all_claimed(input_name);
    return rows_ - queue_.size();
  }

 private:
  // By this a later run knows that an answer is to this very request, from this model.
  std::string request_id_of(const BatchRow& row) const {
    const std::string label = fmt::format("{}\n{}\n{}", model_, row.url, row.custom_id);
    const XXH128_hash_t hash =
        XXH3_128bits_withSeed(row.body.data(), row.body.size(), XXH3_64bits(label.data(), label.size()));
    return fmt::format("{}{:016x}{:016x}", kRequestIdPrefix, hash.high64, hash.low64);
  }

  std::string model_;
  const ResultFormat& format_;
  ResultFile& results_;
  RowQueue& queue_;
  std::unordered_map<uint64_t, int64_t> lines_;  // By the hash of the custom id.
  int64_t rows_ = 0;
  int64_t faults_ = 0;
  std::string first_fault_;
};

std::unique_ptr<ResultFormat> choose_format(const BatchArguments& given, const std::optional<PromptTable>& table) {
  const std::string extension = lower_case(given.output.extension().string());
  if (extension != ".csv" && extension != ".tsv") return jsonl_results();
  if (!table) fail(ErrorKind::usage, "the results of JSONL requests are JSONL; give -o a name that ends in .jsonl");
  return csv_results(table->header(), extension == ".tsv" ? '\t' : table->delimiter());
}

int run_rows(const BatchArguments& given, Arguments& arguments, RowQueue& queue, ResultFile& results, int64_t done) {
  arguments.options.parallel = given.parallel;
  arguments.options.reserved_memory = batch_settings(std::max(given.parallel, kUsualRowsAtOnce)).reserved_memory();
  const auto engine = std::make_shared<Engine>(load_model(arguments));
  engine->load();
  server::Model model = server::as_served(engine);
  model.name = name_of_model(arguments);
  results.resume();

  const Stopwatch working;
  BatchRunner runner(queue, results, done);
  runner.run(std::move(model), engine->parallel());
  if (runner.done() < runner.total()) {
    fail(ErrorKind::cancelled, "interrupted with {} of {} rows done; the same command goes on from there",
         runner.done(), runner.total());
  }
  report(fmt::format("{} of {} rows are answered, after {} | peak memory {}", runner.total() - runner.failed(),
                     runner.total(), format_duration(working.seconds()), format_bytes(peak_resident_bytes())));
  if (runner.failed() == 0) return kSuccess;
  report_error(fmt::format("{} row{} failed, and {} has the errors; the same command tries those again",
                           runner.failed(), runner.failed() == 1 ? "" : "s", given.output.string()));
  return kFailure;
}

int run_batch(const BatchArguments& given, Arguments& arguments) {
  keep_heap_small();
  std::error_code ignored;
  if (std::filesystem::equivalent(given.input, given.output, ignored)) {
    fail(ErrorKind::usage, "-o names the input itself; give it another file");
  }
  // A row is held several times over while it is parsed, and there is no engine yet to count that.
  const uint64_t memory = arguments.options.memory > 0 ? arguments.options.memory : free_memory().bytes;
  auto input = std::make_unique<TextLines>(given.input, std::min(kLargestRow, memory / 8));
  std::optional<PromptTable> table;
  if (!is_jsonl(*input)) {
    table.emplace(*input, given.column, arguments);
  } else if (has_row_settings(arguments)) {
    fail(ErrorKind::usage, "instructions and sampling flags are for a CSV file; in JSONL, put them in each `body`");
  }

  const std::unique_ptr<ResultFormat> format = choose_format(given, table);
  ResultFile results(given.output, *format);
  RowQueue queue(results.path());
  int64_t done = 0;
  {
    RowSorter sorter(arguments, *format, results, queue);
    const RowHandler take = std::bind_front(&RowSorter::take, &sorter);
    table ? table->read(take) : read_jsonl(*input, take);
    done = sorter.finish(input->name());
  }
  table.reset();
  input.reset();
  return_freed_memory();

  if (done > 0)
    report(fmt::format("{} has the answers to {} of {} rows.", given.output.string(), done, done + queue.size()));
  if (queue.size() > 0) return run_rows(given, arguments, queue, results, done);
  results.resume();
  return kSuccess;
}

}  // namespace

Action batch_command(Flags& flags, Arguments& arguments) {
  const auto given = std::make_shared<BatchArguments>();
  flags.text("input", "FILE", given->input, "JSONL in OpenAI's batch format, or CSV with a prompt column; - is stdin");
  flags.text("-o,--output", "FILE", given->output, "The results, as .jsonl or .csv. If it exists, the batch resumes");
  flags.require_once("input");
  flags.require_once("--output");
  add_model(flags, arguments);
  flags.number("--parallel", given->parallel, 1, kMostRowsAtOnce, "Rows run together (default 8, or 256 with CUDA)");
  flags.heading("For a CSV file");
  flags.text("--column", "NAME", given->column, "The column that has the prompts (default prompt)");
  add_instructions(flags, arguments);
  add_sampling(flags, arguments.request);
  add_machine(flags, arguments.options);
  return [given, &arguments] { return run_batch(*given, arguments); };
}

}  // namespace gemlet::cli
