// The two forms of a batch's output: JSONL as OpenAI writes it, and CSV for a spreadsheet.
#pragma once

#include <istream>
#include <memory>
#include <optional>

#include "cli/batch/csv.h"
#include "cli/batch/queue.h"

namespace gemlet::cli {

inline constexpr std::string_view kRequestIdPrefix = "batch_req_";

struct RowResult {
  int status = 0;    // Of HTTP, or 0 for a row that was not run.
  std::string body;  // JSON.

  std::string error;  // Empty if it succeeded.
  std::string error_code;
};

// A result that an earlier run wrote.
struct StoredResult {
  enum class Kind { answer, failure, cut_off, foreign } kind = Kind::foreign;
  std::string request_id;
  std::string text;  // As it stands in the file.
};

class ResultFormat {
 public:
  virtual ~ResultFormat() = default;

  virtual std::string head() const { return ""; }
  virtual std::string repeat_cells(const CsvRecord& /*cells*/) const { return ""; }  // For PendingRow::cells.
  virtual void write(const PendingRow& row, const RowResult& result, OutputFile& file) const = 0;

  virtual bool skip_head(std::istream& file) const = 0;  // False if it is not the head of such a file.
  virtual std::optional<StoredResult> read(std::istream& file) const = 0;
};

std::unique_ptr<ResultFormat> jsonl_results();
std::unique_ptr<ResultFormat> csv_results(const CsvRecord& input_header, char delimiter);

}  // namespace gemlet::cli
