#include "backend/vulkan/step_layout.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace gemlet::vulkan {
namespace {

// A GPU's sine is not accurate for large angles. These are in float32 like the reference's.
std::vector<float> angles_of(std::span<const RowRecord> rows, const AttentionLayer& layer) {
  const size_t pairs = layer.rope.pairs;
  std::vector<float> angles(2 * pairs * rows.size());
  for (size_t n = 0; n < pairs; ++n) {
    const float frequency =
        1 / std::pow(layer.rope.base, static_cast<float>(2 * n) / static_cast<float>(layer.head_dim));
    for (size_t row = 0; row < rows.size(); ++row) {
      const float angle = static_cast<float>(rows[row].position) * frequency;
      angles[2 * row * pairs + n] = std::cos(angle);
      angles[(2 * row + 1) * pairs + n] = std::sin(angle);
    }
  }
  return angles;
}

auto kind_of(const AttentionLayer& layer) {
  return std::tuple(layer.window, layer.two_way, layer.head_dim, layer.rope.base, layer.rope.pairs);
}

}  // namespace

void StepLayout::begin_step(std::span<const Span> spans) {
  spans_.assign(spans.begin(), spans.end());
  span_rows_.clear();
  for (const Span& span : spans) span_rows_.push_back({span_rows_.empty() ? 0 : span_rows_.back().end(), span.rows});
  for (const KvKind kind : kKvKinds) {
    blocks_[kind].clear();
    for (const Span& span : spans) std::ranges::copy(span.tables[kind].blocks, std::back_inserter(blocks_[kind]));
  }
  for (Kind& kind : kinds_) kind.is_current = false;
}

const StepLayout::View& StepLayout::view_of(const AttentionLayer& layer) {
  const auto found = std::ranges::find(kinds_, kind_of(layer), [](const Kind& kind) { return kind_of(kind.layer); });
  Kind& kind = found != kinds_.end() ? *found : kinds_.emplace_back(context_, layer);
  const auto is_same = [](RowRange a, RowRange b) { return a.first == b.first && a.count == b.count; };
  if (!kind.is_current || !std::ranges::equal(kind.pictures, layer.blocks, is_same)) send(kind, layer);
  return kind.view;
}

RowRecord StepLayout::describe(const AttentionLayer& layer, int span, int row) const {
  const auto& [start, count, has_keys, tables] = spans_[span];
  const RowRange rows = span_rows_[span];
  int end_row = has_keys ? row + 1 : row;
  for (const RowRange& picture : layer.blocks) {
    if (picture.first < end_row && end_row < picture.end()) end_row = picture.end();
  }
  if (layer.two_way) end_row = layer.window > 0 ? std::min(row + layer.window, rows.end()) : rows.end();

  const int position = start + row - rows.first;
  const int earlier = has_keys ? layer.window - 1 : layer.window + 1;
  const BlockTable& table = tables[kv_kind(layer.window)];
  return {.first_block = table.first_block,
          .position = position,
          .first_key = layer.window > 0 ? std::max(0, position - earlier) : 0,
          .end_key = position + end_row - row,
          .first_in_flight = is_short(rows, layer) ? INT_MAX : start,
          .first_stored = table.first_stored};
}

void StepLayout::send(Kind& kind, const AttentionLayer& layer) {
  const std::vector<uint8_t*>& blocks = blocks_[kv_kind(layer.window)];
  const size_t rows = span_rows_.back().end();
  const size_t block_bytes = round_up(sizeof(uint8_t*) * blocks.size(), 16);  // Angles are read in fours.
  const size_t record_bytes = sizeof(RowRecord) * rows;
  const size_t angle_bytes = 2 * sizeof(float) * layer.rope.pairs * rows;
  auto* memory = kind.memory.reserve<uint8_t>(block_bytes + record_bytes + angle_bytes);

  View& view = kind.view;
  view.rows.clear();
  auto* const* own_blocks = reinterpret_cast<uint8_t**>(memory);
  for (int span = 0; span < std::ssize(spans_); ++span) {
    for (int row = span_rows_[span].first; row < span_rows_[span].end(); ++row) {
      view.rows.emplace_back(describe(layer, span, row)).blocks = own_blocks;
    }
    own_blocks += spans_[span].tables[kv_kind(layer.window)].blocks.size();
  }
  // Each copy is a command that the GPU waits for.
  std::vector<std::byte> bytes;
  const auto append = [&](const auto& values) {
    const auto more = std::as_bytes(std::span(values));
    bytes.insert(bytes.end(), more.begin(), more.end());
  };
  bytes.reserve(block_bytes + record_bytes + angle_bytes);
  append(blocks);
  bytes.resize(block_bytes);
  append(view.rows);
  append(angles_of(view.rows, layer));
  context_.queue.write(Address(memory), bytes.data(), bytes.size());
  view.sent_rows = reinterpret_cast<const RowRecord*>(memory + block_bytes);
  view.angles = reinterpret_cast<const float*>(memory + block_bytes + record_bytes);
  kind.pictures.assign(layer.blocks.begin(), layer.blocks.end());
  kind.is_current = true;
}

}  // namespace gemlet::vulkan
