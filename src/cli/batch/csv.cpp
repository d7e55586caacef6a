#include "cli/batch/csv.h"

#include <csv.h>

#include <new>
#include <utility>

#include "base/utf8.h"

namespace gemlet::cli {
namespace {

constexpr unsigned char kLenient = CSV_APPEND_NULL;
constexpr unsigned char kStrict = kLenient | CSV_STRICT;

struct CsvOutput {
  CsvRecord& open;
  std::vector<CsvRecord>& records;
};

// A negative number is none.
bool may_be_formula(std::string_view cell) {
  cell = trim(cell);
  if (cell.empty() || std::string_view("=+-@").find(cell.front()) == std::string_view::npos) return false;
  return cell.front() != '-' || cell.find_first_not_of("0123456789.,", 1) != std::string_view::npos;
}

}  // namespace

CsvParser::CsvParser(char delimiter) : parser_(std::make_unique<csv_parser>()) {
  ::csv_init(parser_.get(), kStrict);
  ::csv_set_delim(parser_.get(), delimiter);
  ::csv_set_blk_size(parser_.get(), size_t{1} << 16);  // Its buffer grows by this much at a time.
}

CsvParser::~CsvParser() { ::csv_free(parser_.get()); }

bool CsvParser::feed(std::string_view text, std::vector<CsvRecord>& records) {
  CsvOutput output{open_, records};
  const auto on_cell = [](void* cell, size_t size, void* to) {
    static_cast<CsvOutput*>(to)->open.emplace_back(static_cast<const char*>(cell), size);
  };
  const auto on_record = [](int /*ending*/, void* to) {
    const CsvOutput& out = *static_cast<CsvOutput*>(to);
    out.records.push_back(std::exchange(out.open, {}));
  };
  const auto consume = [&](size_t bytes, unsigned char options) {
    ::csv_set_opts(parser_.get(), options);
    const size_t parsed = ::csv_parse(parser_.get(), text.data(), bytes, on_cell, on_record, &output);
    if (parsed < bytes && ::csv_error(parser_.get()) != CSV_EPARSE) throw std::bad_alloc();
    text.remove_prefix(parsed);
  };
  // libcsv is strict about every quotation mark or about none, and with none a cell can swallow the rows after it.
  consume(text.size(), kStrict);
  while (!text.empty() && parser_->quoted == 0) {
    consume(1, kLenient);
    consume(text.size(), kStrict);
  }
  return text.empty();
}

std::string format_csv(std::span<const std::string> cells, char delimiter) {
  std::string record;
  for (const std::string& cell : cells) {
    const std::string text = may_be_formula(cell) ? "'" + cell : cell;
    std::string quoted(2 * text.size() + 2, '\0');
    quoted.resize(::csv_write(quoted.data(), quoted.size(), text.data(), text.size()));
    if (!record.empty()) record += delimiter;
    record += quoted;
  }
  return record;
}

}  // namespace gemlet::cli
