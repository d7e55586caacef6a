#include "lab/trace/stored_trace.h"

#include <algorithm>
#include <numeric>

#include "checkpoint/listed_tensors.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/safetensors/safetensors.h"
#include "lab/trace/stage_order.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostRows = 1 << 24;  // And values in a row.

template <class Value>
void add_once(std::map<std::string, Value>& all, const fs::path& trace, const std::string& name, const Value& value) {
  const std::string stage(without_model_prefix(name));
  if (!all.emplace(stage == "input_ids" ? "ids" : stage, value).second) {
    fail(ErrorKind::io, "{} has the stage {} under two names; remove one", trace.string(), printable(stage));
  }
}

// The reader of checkpoints would tell the user to download the file again.
RawTensors read_trace_file(const fs::path& path) {
  try {
    return read_safetensors(File(path).path());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::model) throw;
    const std::string_view cause = error.what();
    fail(ErrorKind::io, "{}; give a file that `gemlet trace -o` wrote, or a folder of .npy files",
         cause.substr(0, cause.rfind(';')));
  }
}

// Unset for a stage that has a row for every position. One row alone is taken to be the last position's.
std::optional<std::vector<int>> listed_positions(const StoredTrace& trace, const StoredTrace& other, int64_t rows) {
  if (std::ssize(trace.positions()) == rows) return trace.positions();
  if (std::ssize(other.positions()) == rows) return other.positions();
  const size_t prompt = std::max(trace.ids().size(), other.ids().size());
  if (rows == 1 && prompt > 1) return std::vector{static_cast<int>(prompt - 1)};
  return std::nullopt;
}

std::vector<int> first_numbers(int64_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// An array that says [rows, width] is believed first.
std::optional<int64_t> common_width(const StoredArray& a, const StoredArray& b) {
  const bool b_first = b.shape.size() == 2 ? a.shape.size() != 2 : a.shape.size() == 1;
  for (const StoredArray* array : {b_first ? &b : &a, b_first ? &a : &b}) {
    const int64_t width = ArrayRows::natural_width(*array);
    if (width <= kMostRows && ArrayRows::has_rows_of(a, width) && ArrayRows::has_rows_of(b, width)) return width;
  }
  return std::nullopt;
}

}  // namespace

StoredTrace::StoredTrace(const fs::path& path) : path_(path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    for (const fs::path& file : files_in(path, ".npy")) add_once(files_, path, file.stem().string(), file);
    if (files_.empty()) fail(ErrorKind::io, "{} holds no .npy files; give a folder of them, or a trace", path.string());
  } else if (path.extension() == ".npy") {
    add_once(files_, path, path.stem().string(), path);
  } else {
    for (const auto& [name, tensor] : read_trace_file(path)) add_once(arrays_, path, name, tensor);
  }
  ids_ = take_integers("ids");
  positions_ = take_integers("positions");
}

std::vector<std::string> StoredTrace::stage_names() const {
  std::vector<std::string> names;
  for (const auto& entry : files_) names.push_back(entry.first);
  for (const auto& entry : arrays_) names.push_back(entry.first);
  return names;
}

StoredArray StoredTrace::array(const std::string& stage) const {
  StoredArray array = files_.contains(stage) ? open_npy(files_.at(stage)) : StoredArray{arrays_.at(stage)};
  if (array.bytes == 0 || array.bytes != count_values(stage, array) * element_bytes(array.type)) {
    fail(ErrorKind::io, "{}: the stage {} has {} bytes of {} {}; save it as floats, with a row for each position",
         path_.string(), printable(stage), array.bytes, printable(array.type), printable(describe_shape(array.shape)));
  }
  return array;
}

std::vector<int> StoredTrace::take_integers(const std::string& name) {
  if (!has(name)) return {};
  const StoredArray stored = array(name);
  const auto count = static_cast<int64_t>(count_values(name, stored));
  std::vector<float> values(std::min(count, kMostRows));
  if (count <= kMostRows) ArrayRows(stored, count).read(0, values);
  if (count > kMostRows || !std::ranges::all_of(values, [](float value) { return value >= 0 && value < kMostRows; })) {
    fail(ErrorKind::io, "{}: `{}` must be a list of whole numbers below {}", path_.string(), name, kMostRows);
  }
  files_.erase(name);
  arrays_.erase(name);
  return {values.begin(), values.end()};
}

std::optional<RowPairs> RowPairs::of(const StoredTrace& a, const StoredTrace& b, const std::string& stage) {
  const StoredArray a_array = a.array(stage);
  const StoredArray b_array = b.array(stage);
  const std::optional<int64_t> width = common_width(a_array, b_array);
  if (!width) return std::nullopt;
  RowPairs pairs(a_array, b_array, *width);
  const int64_t a_rows = pairs.a_.rows();
  const int64_t b_rows = pairs.b_.rows();
  if (std::max(a_rows, b_rows) > kMostRows) return std::nullopt;

  const bool by_position = !place_of(stage).is_in_tower();
  const auto a_listed = by_position ? listed_positions(a, b, a_rows) : std::nullopt;
  const auto b_listed = by_position ? listed_positions(b, a, b_rows) : std::nullopt;
  if (!a_listed && !b_listed && a_rows != b_rows) return std::nullopt;

  std::map<int, int64_t> b_row_at;
  for (int64_t row = 0; const int position : b_listed.value_or(first_numbers(b_rows))) b_row_at[position] = row++;
  for (int64_t row = 0; const int position : a_listed.value_or(first_numbers(a_rows))) {
    if (b_row_at.contains(position)) pairs.pairs_.push_back({position, row, b_row_at[position]});
    ++row;
  }
  return pairs;
}

void RowPairs::read(size_t pair, std::vector<float>& a, std::vector<float>& b) const {
  a.resize(width_);
  b.resize(width_);
  a_.read(pairs_[pair].a_row, a);
  b_.read(pairs_[pair].b_row, b);
}

}  // namespace gemlet
