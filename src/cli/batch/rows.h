// The input of a batch: JSONL in OpenAI's format, or a table with a column of prompts. See docs/batch.md.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/arguments.h"
#include "cli/batch/csv.h"
#include "cli/batch/text_lines.h"

namespace gemlet::cli {

// One request of a batch.
struct BatchRow {
  int64_t line = 0;       // Where it starts in the input.
  std::string custom_id;  // Empty if it has none that can be used.
  std::string url;
  std::string body;   // JSON.
  std::string fault;  // Why it cannot be run, if that is known without the model.
  CsvRecord cells;    // Of a table: the row's number, and then a cell for each column.
};

using RowHandler = std::function<void(BatchRow)>;

bool is_jsonl(TextLines& input);
void read_jsonl(TextLines& input, const RowHandler& on_row);

// Turns each row of a CSV file into a chat completion, with the instructions and sampling of the command line.
class PromptTable {
 public:
  // Finds the header, which is the row that names `prompt_column`.
  PromptTable(TextLines& input, const std::string& prompt_column, const Arguments& arguments);

  const CsvRecord& header() const { return header_; }
  char delimiter() const { return delimiter_ == kNoDelimiter ? ',' : delimiter_; }

  void read(const RowHandler& on_row);

 private:
  static constexpr char kNoDelimiter = '\0';  // For a single column, whose commas a spreadsheet may not have quoted.

  BatchRow make_row(CsvRecord cells, int64_t line);
  std::string body_for(const std::string& system, const std::string& prompt) const;

  TextLines& input_;
  const Arguments& arguments_;
  char delimiter_ = kNoDelimiter;
  size_t records_above_ = 0;  // Titles.
  CsvRecord header_;
  size_t prompt_column_ = 0;
  std::optional<size_t> id_column_;
  std::optional<size_t> system_column_;
  int64_t rows_ = 0;
};

// Whether the command line has instructions or sampling, which only a table's rows take.
bool has_row_settings(const Arguments& arguments);

}  // namespace gemlet::cli
