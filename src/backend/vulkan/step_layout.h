#pragma once

#include <list>

#include "backend/vulkan/memory.h"

namespace gemlet::vulkan {

// What the shaders of attention know of one row of a step.
struct RowRecord {
  uint8_t* const* blocks;  // Its sequence's, on the GPU.
  int32_t first_block;
  int32_t position;
  int32_t first_key;  // The positions that it sees.
  int32_t end_key;
  int32_t first_in_flight;  // Keys before this position are in the blocks.
  int32_t first_stored;
};

// The rows of the current step, as each kind of layer sees them. That goes to the GPU once for all layers of a kind.
class StepLayout {
 public:
  struct View {
    std::vector<RowRecord> rows;
    const RowRecord* sent_rows = nullptr;
    const float* angles = nullptr;  // [rows, 2, pairs]: cosines, and sines.
  };

  explicit StepLayout(Context& context) : context_(context) {}

  static uint64_t workspace_bytes(int rows) { return 4 * kMiB + 8 * kKiB * rows; }
  void discard_workspace() { kinds_.clear(); }

  void begin_step(std::span<const Span> spans);
  const View& view_of(const AttentionLayer& layer);

  // The rows of each span. Those of a short one write their keys straight to the cache.
  std::span<const RowRange> spans() const { return span_rows_; }
  static bool is_short(RowRange span, const AttentionLayer& layer) {
    return span.count <= kMaxDecodeRows && !layer.two_way;
  }

 private:
  struct Kind {
    Kind(Context& context, const AttentionLayer& its_layer) : layer(its_layer), memory(context) {}

    AttentionLayer layer;
    Workspace memory;
    std::vector<RowRange> pictures;  // The layer's `blocks`.
    bool is_current = false;
    View view;
  };

  RowRecord describe(const AttentionLayer& layer, int span, int row) const;
  void send(Kind& kind, const AttentionLayer& layer);

  Context& context_;
  std::vector<Span> spans_;  // Their tables keep only their sizes.
  std::vector<RowRange> span_rows_;
  std::array<std::vector<uint8_t*>, 2> blocks_;  // By KvKind: those of each span in turn.
  std::list<Kind> kinds_;
};

}  // namespace gemlet::vulkan
