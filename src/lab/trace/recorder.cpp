#include "lab/trace/recorder.h"

#include <algorithm>

#include "base/numbers.h"
#include "base/stop.h"
#include "checkpoint/safetensors/safetensors_header.h"
#include "lab/trace/stage_order.h"
#include "os/wildcard.h"

namespace gemlet {
namespace {

constexpr size_t kFirstValues = 4;

bool matches(const std::string& pattern, const std::string& name) {
  return matches_wildcard(pattern, name) || matches_wildcard("*." + pattern, name);
}

ArraySpec integers(const std::string& name, std::span<const int32_t> values) {
  return {name, "I32", {std::ssize(values)}, values.size_bytes()};
}

}  // namespace

bool StageFilter::allows(std::string_view name) const {
  if (!layers.empty() && !std::ranges::binary_search(layers, place_of(name).decoder_layer().value_or(-1))) return false;
  return patterns.empty() ||
         std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, std::string(name)); });
}

Recorder::Recorder(TokenIds ids, std::vector<int> positions) : ids_(std::move(ids)), positions_(std::move(positions)) {}

void Recorder::add(const StageRows& rows) {
  Stage& stage = stages_[std::string(rows.name)];
  stage.summary.width = rows.width;
  if (positions_.empty() || place_of(rows.name).is_in_tower()) return keep(stage, rows.values);
  for (auto position = std::ranges::lower_bound(positions_, rows.first_position); position != positions_.end();
       ++position) {
    const size_t start = static_cast<size_t>(*position - rows.first_position) * rows.width;
    if (start >= rows.values.size()) break;
    keep(stage, rows.values.subspan(start, rows.width));
  }
}

void Recorder::keep(Stage& stage, std::span<const float> values) {
  StageSummary& summary = stage.summary;
  if (summary.rows == 0) {
    const std::span<const float> first = values.first(std::min<size_t>(kFirstValues, summary.width));
    summary.first_values.assign(first.begin(), first.end());
  }
  summary.rows += std::ssize(values) / summary.width;
  if (spool_) {
    stage.pieces.push_back({spool_->append(bytes_of(values)), values.size_bytes()});
  } else {
    stage.tally.add(values);
  }
}

std::vector<StageSummary> Recorder::summaries() const {
  std::vector<StageSummary> summaries;
  for (const auto& [name, stage] : stages_) {
    StageSummary& summary = summaries.emplace_back(stage.summary);
    summary.name = name;
    summary.statistics = stage.tally.statistics();
  }
  std::ranges::stable_sort(summaries, {}, [](const StageSummary& summary) { return place_of(summary.name); });
  return summaries;
}

void Recorder::write(OutputFile& file, const StopCheck& should_stop) const {
  const std::vector<StageSummary> stages = summaries();
  std::vector<ArraySpec> arrays{integers("ids", ids_)};
  if (!positions_.empty()) arrays.push_back(integers("positions", positions_));
  for (const StageSummary& stage : stages) {
    arrays.push_back({stage.name, "F32", {stage.rows, stage.width}, sizeof(float) * stage.rows * stage.width});
  }
  file.append(safetensors_header(arrays));
  file.append(bytes_of(ids_));
  file.append(bytes_of(positions_));

  std::vector<char> bytes;
  for (const StageSummary& stage : stages) {
    for (const Piece& piece : stages_.at(stage.name).pieces) {
      throw_if_stopped(should_stop);
      bytes.resize(piece.bytes);
      spool_.value().read(piece.offset, std::span(bytes));
      file.append(bytes_of(bytes));
    }
  }
}

}  // namespace gemlet
