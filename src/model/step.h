#pragma once

#include <functional>
#include <optional>
#include <span>

#include "model/kv_format.h"
#include "model/tap.h"

namespace gemlet {

// The next tokens of one sequence; or for a two-way model, which has no cache, all of them.
struct SequenceRows {
  Span span;
  std::optional<int> adapter{};  // In Checkpoint::adapters. Neighbours that have the same one share its products.
};

// Rows that enter the decoder as they are given, in place of their tokens' embeddings.
struct PreparedRows {
  RowRange rows;
  const float* values = nullptr;  // [rows.count, hidden], in host memory.
};

// One pass through the decoder. Reading a prompt, decoding, checking drafts and batching differ only in what is here.
struct Step {
  std::span<const int32_t> tokens;  // One for each row, sequence after sequence.
  std::span<const SequenceRows> sequences;

  // How many rows, counted from the end, need logits or are to be pooled. The others go only as far as the last layer
  // that keeps keys.
  int logit_rows = 0;

  // Choices that replace the router's, [layers, rows, experts per row]; empty to let it choose.
  std::span<const int32_t> forced_experts;

  // Called between layers with the share of the step that is done. It may throw to cancel the step, which then leaves
  // its blocks partly written.
  std::function<void(float)> on_progress;

  // Soft tokens. Their entries in `tokens` are only looked up as per-layer inputs, and should be the pad id.
  std::span<const PreparedRows> prepared;

  // Runs of rows, each a whole picture, that see each other both ways in the layers with a window.
  std::span<const RowRange> blocks;

  Tap* tap = nullptr;

  // Its bits must not depend on timing, so the CPU computes no experts for a GPU.
  bool is_reproducible = false;
};

}  // namespace gemlet
