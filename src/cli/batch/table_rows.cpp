#include <algorithm>
#include <tuple>

#include "base/ascii.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/batch/rows.h"
#include "server/json_text.h"

namespace gemlet::cli {
namespace {

bool is_filled(const std::string& cell) { return !trim(cell).empty(); }

std::optional<size_t> find_column(const CsvRecord& header, std::string_view name) {
  const auto is_it = [&](const std::string& cell) { return lower_case(trim(cell)) == lower_case(name); };
  const auto found = std::ranges::find_if(header, is_it);
  return found == header.end() ? std::nullopt : std::optional<size_t>(found - header.begin());
}

// Only titles may stand above the header, so that a cell of data which says "prompt" is never taken for it.
std::optional<size_t> find_header(const std::vector<CsvRecord>& records, std::string_view prompt_column) {
  ptrdiff_t fullest = 0;
  for (size_t index = 0; index < records.size(); ++index) {
    const ptrdiff_t filled = std::ranges::count_if(records[index], is_filled);
    if (find_column(records[index], prompt_column) && filled > fullest) return index;
    fullest = std::max(fullest, filled);
  }
  return std::nullopt;
}

server::JsonText row_settings(const Arguments& arguments) {
  const Request& request = arguments.request;
  const Sampling& sampling = request.sampling;
  server::JsonText settings = server::object();
  const auto add_if_set = [&](std::string_view key, const auto& value) {
    if (value) settings.add(key, value);
  };
  add_if_set("think", arguments.think);
  add_if_set("max_tokens", request.max_tokens);
  add_if_set("temperature", sampling.temperature);
  add_if_set("top_k", sampling.top_k);
  add_if_set("top_p", sampling.top_p);
  add_if_set("min_p", sampling.min_p);
  add_if_set("repeat_penalty", sampling.repeat_penalty);
  add_if_set("seed", sampling.seed);
  add_if_set("ignore_eos", request.ignore_eos);
  if (sampling.repeat_window != Sampling().repeat_window) settings.add("repeat_last_n", sampling.repeat_window);
  if (!request.schema.empty()) settings.add("json_schema", request.schema);
  server::JsonText stops = server::array();
  for (const std::string& stop : request.stop) stops.push(stop);
  if (!stops.empty()) settings.add("stop", stops);
  return settings;
}

}  // namespace

PromptTable::PromptTable(TextLines& input, const std::string& prompt_column, const Arguments& arguments)
    : input_(input), arguments_(arguments) {
  const std::string start = std::string(input.start()) + "\n";
  for (const char delimiter : {kNoDelimiter, ',', ';', '\t', '|'}) {
    std::vector<CsvRecord> records;
    std::ignore = CsvParser(delimiter).feed(start, records);  // The right one gets at least as far as the header.
    const std::optional<size_t> place = find_header(records, prompt_column);
    if (!place || (!header_.empty() && *place >= records_above_)) continue;
    delimiter_ = delimiter;
    records_above_ = *place;
    header_ = records[*place];
  }
  if (header_.empty()) {
    const std::string_view text = trim(start);
    fail(ErrorKind::usage,
         "{} is not JSONL, and as CSV it has no column named '{}'; add a header, or choose a column with --column. It "
         "starts with {}",
         input.name(), prompt_column, server::excerpt(text.substr(0, text.find_first_of("\r\n"))));
  }
  while (!is_filled(header_.back())) header_.pop_back();
  prompt_column_ = *find_column(header_, prompt_column);
  if (find_column(CsvRecord(header_.begin() + static_cast<ptrdiff_t>(prompt_column_) + 1, header_.end()),
                  prompt_column)) {
    fail(ErrorKind::usage, "{} has two columns named '{}'; rename one", input.name(), prompt_column);
  }
  id_column_ = find_column(header_, "custom_id");
  if (!id_column_) id_column_ = find_column(header_, "id");
  system_column_ = find_column(header_, "system");
  if (system_column_ == prompt_column_) system_column_.reset();
}

void PromptTable::read(const RowHandler& on_row) {
  CsvParser parser(delimiter_);
  size_t records_seen = 0;
  int64_t first_line = 0;  // Of the record that is open, if one is.
  uint64_t open_bytes = 0;
  while (const std::optional<std::string> line = input_.next()) {
    if (first_line == 0 && line->find_first_not_of(" \t") != std::string::npos) first_line = input_.number();
    std::vector<CsvRecord> records;
    if (!parser.feed(*line + "\n", records)) {
      fail(ErrorKind::io,
           "line {} of {} has a quotation mark out of place; put its whole cell in quotation marks, and double those "
           "inside",
           input_.number(), input_.name());
    }
    open_bytes = records.empty() ? open_bytes + line->size() + 1 : 0;
    if (open_bytes > input_.longest_line()) break;
    for (CsvRecord& record : records) {
      const bool is_data = ++records_seen > records_above_ + 1 && std::ranges::any_of(record, is_filled);
      if (is_data) on_row(make_row(std::move(record), first_line));
    }
    if (!records.empty()) first_line = 0;
  }
  if (first_line != 0 || open_bytes > input_.longest_line()) {
    fail(ErrorKind::io, "line {} of {} opens a quotation mark that is not closed{}", first_line, input_.name(),
         open_bytes > input_.longest_line() ? " within the limit of " + format_bytes(input_.longest_line()) : "");
  }
}

BatchRow PromptTable::make_row(CsvRecord cells, int64_t line) {
  BatchRow row{.line = line, .url = "/v1/chat/completions"};
  while (!is_filled(cells.back())) cells.pop_back();
  if (cells.size() > header_.size()) {
    row.fault =
        fmt::format("the row has {} cells, but the header has {}; put a cell that holds '{}' in quotation marks",
                    cells.size(), header_.size(), delimiter_);
  }
  cells.resize(header_.size());
  const std::string& prompt = cells[prompt_column_];
  if (!is_filled(prompt)) row.fault = "the prompt is empty";

  const std::string number = std::to_string(++rows_);
  row.custom_id = id_column_ && is_filled(cells[*id_column_]) ? cells[*id_column_] : "row-" + number;
  const bool has_own_system = system_column_ && is_filled(cells[*system_column_]);
  row.body = body_for(has_own_system ? cells[*system_column_] : arguments_.system.value_or(""), prompt);
  row.cells = std::move(cells);
  row.cells.insert(row.cells.begin(), number);
  return row;
}

std::string PromptTable::body_for(const std::string& system, const std::string& prompt) const {
  server::JsonText messages = server::array();
  if (!system.empty()) messages.push(server::object({{"role", "system"}, {"content", system}}));
  messages.push(server::object({{"role", "user"}, {"content", prompt}}));
  return row_settings(arguments_).add("messages", messages).text();
}

bool has_row_settings(const Arguments& arguments) { return arguments.system || !row_settings(arguments).empty(); }

}  // namespace gemlet::cli
