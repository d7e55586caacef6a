#include "cli/batch/result_format.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "server/field.h"

namespace gemlet::cli {
namespace {

class JsonlResults : public ResultFormat {
 public:
  // In three parts, so that a large body is not copied.
  void write(const PendingRow& row, const RowResult& result, OutputFile& file) const override {
    const std::string id = server::JsonText(row.request_id).text();
    const server::JsonText error = server::object({{"code", result.error_code}, {"message", result.error}});
    std::string start =
        fmt::format(R"({{"id":{},"custom_id":{},"response":)", id, server::text_or_null(row.custom_id).text());
    start +=
        result.status == 0 ? "null" : fmt::format(R"({{"status_code":{},"request_id":{},"body":)", result.status, id);
    file.append(start);
    file.append(result.body);
    file.append(fmt::format("{},\"error\":{}}}\n", result.status == 0 ? "" : "}",
                            result.error.empty() ? "null" : error.text()));
  }

  bool skip_head(std::istream& file) const override { return file.peek() == '{'; }

  std::optional<StoredResult> read(std::istream& file) const override {
    StoredResult stored;
    while (stored.text.find_first_not_of(" \r") == std::string::npos) {
      if (!std::getline(file, stored.text)) return std::nullopt;
    }
    if (file.eof()) {
      const std::string start = fmt::format(R"({{"id":"{})", kRequestIdPrefix);
      if (stored.text.starts_with(start) || start.starts_with(stored.text)) stored.kind = StoredResult::Kind::cut_off;
      return stored;
    }
    stored.text += '\n';
    const auto is_outer = [](int depth, nlohmann::json::parse_event_t /*event*/, nlohmann::json& /*value*/) {
      return depth < 2;
    };
    const nlohmann::json line = nlohmann::json::parse(stored.text, is_outer, /*allow_exceptions=*/false);
    if (!line.contains("id") || !line["id"].is_string() || !line.contains("error")) return stored;
    stored.request_id = line["id"];
    stored.kind = line["error"].is_null() ? StoredResult::Kind::answer : StoredResult::Kind::failure;
    return stored;
  }
};

class CsvResults : public ResultFormat {
 public:
  CsvResults(CsvRecord input_header, char delimiter) : header_(std::move(input_header)), delimiter_(delimiter) {
    header_.insert(header_.begin(), "row");
    header_.insert(header_.end(), {"response", "finish_reason", "error", "request_id"});
  }

  // Without the byte order mark, Excel reads the file in a legacy encoding.
  std::string head() const override { return fmt::format("{}{}\r\n", kMark, format_csv(header_, delimiter_)); }

  std::string repeat_cells(const CsvRecord& cells) const override { return format_csv(cells, delimiter_); }

  void write(const PendingRow& row, const RowResult& result, OutputFile& file) const override {
    std::array<std::string, 4> cells{"", "", result.error, row.request_id};
    if (result.error.empty()) {
      const server::JsonValue body = server::parse_json(result.body);
      const server::Field choice = server::Field(body)["choices"].items().at(0);
      cells[0] = choice["message"]["content"].text();
      cells[1] = choice["finish_reason"].text();
    }
    file.append(fmt::format("{}{}{}\r\n", row.cells, delimiter_, format_csv(cells, delimiter_)));
  }

  // A spreadsheet may have saved the file again, with other quotation marks and no byte order mark.
  bool skip_head(std::istream& file) const override {
    if (file.peek() == static_cast<unsigned char>(kMark.front())) file.ignore(kMark.size());
    std::string text;
    std::vector<CsvRecord> records;
    return read_record(file, text, records) && !records.empty() &&
           format_csv(records.front(), delimiter_) == format_csv(header_, delimiter_);
  }

  std::optional<StoredResult> read(std::istream& file) const override {
    StoredResult stored;
    std::vector<CsvRecord> records;
    if (!read_record(file, stored.text, records)) return stored;
    if (stored.text.empty()) return std::nullopt;
    if (records.empty()) {
      const bool starts_as_ours = stored.text.front() == '"' || trim(stored.text).empty();
      if (starts_as_ours) stored.kind = StoredResult::Kind::cut_off;
      return stored;
    }
    const CsvRecord& record = records.front();
    if (records.size() > 1 || record.size() != header_.size()) return stored;
    stored.request_id = record.back();
    stored.kind = record[record.size() - 2].empty() ? StoredResult::Kind::answer : StoredResult::Kind::failure;
    return stored;
  }

 private:
  static constexpr std::string_view kMark = "\xEF\xBB\xBF";

  // Reads whole lines until a record ends, or the file does. False if they are not CSV.
  bool read_record(std::istream& file, std::string& text, std::vector<CsvRecord>& records) const {
    CsvParser parser(delimiter_);
    for (std::string line; records.empty() && std::getline(file, line);) {
      text += line;
      if (file.eof()) break;
      text += '\n';
      if (!parser.feed(line + "\n", records)) return false;
    }
    return true;
  }

  CsvRecord header_;
  char delimiter_;
};

}  // namespace

std::unique_ptr<ResultFormat> jsonl_results() { return std::make_unique<JsonlResults>(); }

std::unique_ptr<ResultFormat> csv_results(const CsvRecord& input_header, char delimiter) {
  return std::make_unique<CsvResults>(input_header, delimiter);
}

}  // namespace gemlet::cli
