#include "engine/probing/routing_trace.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string>

#include "base/encoding/text_decoder.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "os/file.h"

namespace gemlet {
namespace {

constexpr uint64_t kMaxTraceBytes = 256 * kMiB;  // Unpacked: some 35,000 tokens.

// In the order in which choices are stored.
enum Column : uint8_t { layer, step, slot, expert, phase };
constexpr std::array<std::string_view, 5> kColumnNames = {"layer", "step", "slot", "expert", "phase"};
using Record = std::array<int, kColumnNames.size()>;

std::string read_maybe_gzipped(const std::filesystem::path& path) {
  const File file(path);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> stream(gzopen(path.c_str(), "rb"), gzclose);
  std::string text;
  TextDecoder decoder(path.string());
  std::array<char, 65536> piece{};
  for (int got = 0; (got = gzread(stream.get(), piece.data(), piece.size())) != 0 && stream;) {
    if (got < 0) break;
    decoder.decode({piece.data(), static_cast<size_t>(got)}, /*is_last=*/false, text);
    if (text.size() > kMaxTraceBytes) {
      fail(ErrorKind::io, "{} is longer than the {} that a routing trace may be", path.string(),
           format_bytes(kMaxTraceBytes));
    }
  }
  int status = Z_ERRNO;
  gzerror(stream.get(), &status);
  if (status != Z_OK) fail(ErrorKind::io, "{} is damaged or cut short; fetch it again", path.string());
  decoder.decode({}, /*is_last=*/true, text);
  return text;
}

// The pieces of `text` between any of `separators`, without surrounding blanks or quotes.
std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  constexpr std::string_view kPadding = " \"";
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    std::string_view piece = text.substr(start, text.find_first_of(separators, start) - start);
    start += piece.size() + 1;
    piece.remove_prefix(std::min(piece.size(), piece.find_first_not_of(kPadding)));
    pieces.push_back(piece.substr(0, piece.find_last_not_of(kPadding) + 1));
  }
  return pieces;
}

std::vector<Record> read_records(const std::filesystem::path& path) {
  const std::string text = read_maybe_gzipped(path);
  std::vector<size_t> places;  // Of our columns among the file's.
  std::vector<Record> records;
  for (const std::string_view line : split(text, "\r\n")) {
    if (line.find_first_not_of(",;\t") == std::string_view::npos || line.starts_with('#')) continue;
    const std::vector<std::string_view> fields = split(line, ",;\t");
    if (places.empty()) {
      for (const std::string_view name : kColumnNames) {
        places.push_back(std::ranges::find(fields, name) - fields.begin());
        if (places.back() == fields.size())
          fail(ErrorKind::io, "{} is not a routing trace: it has no column '{}'", path.string(), name);
      }
      continue;
    }
    Record& record = records.emplace_back();
    for (size_t i = 0; i < places.size(); ++i) {
      const std::string_view field = places[i] < fields.size() ? fields[places[i]] : "";
      const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), record[i]);
      if (error != std::errc() || end != field.data() + field.size() || record[i] < 0) {
        fail(ErrorKind::io, "{}: the '{}' of record {} is not a whole number", path.string(), kColumnNames[i],
             records.size());
      }
    }
  }
  if (records.empty()) fail(ErrorKind::io, "{} is not a routing trace: it has no records", path.string());
  return records;
}

}  // namespace

RoutingTrace::RoutingTrace(const std::filesystem::path& path, const Config& config) : layers_(config.layer_count()) {
  if (config.experts == 0) fail(ErrorKind::usage, "a routing trace needs a model with experts, such as the 26B");
  std::vector<Record> records = read_records(path);
  std::ranges::sort(records);
  const Record& last = records.back();
  const bool fits = last[layer] == layers_ - 1 && last[step] < config.max_context &&
                    last[slot] < config.experts_per_token &&
                    std::ranges::all_of(records, [&](const Record& record) { return record[expert] < config.experts; });
  if (!fits) {
    fail(ErrorKind::io,
         "{} was not recorded with a model like this one, which has {} layers and takes {} of {} experts",
         path.string(), layers_, config.experts_per_token, config.experts);
  }
  tokens_ = last[step] + 1;
  per_token_ = last[slot] + 1;

  for (int i = 0; i < std::ssize(records); ++i) {
    const Record& record = records[i];
    const std::array expected = {i / per_token_ / tokens_, i / per_token_ % tokens_, i % per_token_};
    const bool repeats = std::find(choices_.end() - expected[slot], choices_.end(), record[expert]) != choices_.end();
    if (!std::equal(expected.begin(), expected.end(), record.begin()) || repeats) {
      fail(ErrorKind::io, "{} does not hold {} different experts for layer {} of step {}", path.string(), per_token_,
           expected[layer], expected[step]);
    }
    if (record[phase] == 0) prompt_tokens_ = std::max(prompt_tokens_, record[step] + 1);
    choices_.push_back(record[expert]);
  }
}

std::vector<int32_t> RoutingTrace::choices(RowRange positions) const {
  std::vector<int32_t> picked;
  for (ptrdiff_t i = 0; i < layers_; ++i) {
    const auto first = choices_.begin() + (i * tokens_ + positions.first) * per_token_;
    picked.insert(picked.end(), first, first + static_cast<ptrdiff_t>(positions.count) * per_token_);
  }
  return picked;
}

}  // namespace gemlet
