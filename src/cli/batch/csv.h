// CSV as RFC 4180 has it, through libcsv.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct csv_parser;

namespace gemlet::cli {

using CsvRecord = std::vector<std::string>;

class CsvParser {
 public:
  explicit CsvParser(char delimiter);
  ~CsvParser();

  // Adds the records that end in `text` to `records`. An empty line is none. In a cell that does not start with a
  // quotation mark, those are plain text, as spreadsheets read them. False if one is out of place in any other cell.
  [[nodiscard]] bool feed(std::string_view text, std::vector<CsvRecord>& records);

 private:
  std::unique_ptr<csv_parser> parser_;
  CsvRecord open_;
};

// One record without its line ending, for a spreadsheet to open. A cell that it would take for a formula gets an
// apostrophe in front.
std::string format_csv(std::span<const std::string> cells, char delimiter);

}  // namespace gemlet::cli
