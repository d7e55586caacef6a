#pragma once

#include "backend/backend.h"
#include "backend/vulkan/step_layout.h"

namespace gemlet::vulkan {

// The attention ops of a Backend, and the towers' `attend_all`.
class Attention {
 public:
  explicit Attention(Context& context) : context_(context) {}

  uint64_t workspace_bytes(const StepSize& step) const;
  void discard_workspace() { step_.discard_workspace(); }

  void use_matrices() { uses_matrices_ = true; }

  void begin_step(std::span<const Span> spans) { step_.begin_step(spans); }
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm);
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out);
  void commit_keys(const AttentionLayer& layer);

  void attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim);

 private:
  enum class Role : int32_t { query, key, value, result };
  struct AttendArgs;

  void convert_heads(const AttentionLayer& layer, int first_row, Role role, Tensor x, std::optional<Norm> norm);
  AttendArgs arguments(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out);
  void attend_in_splits(const AttentionLayer& layer, int first_row, Tensor queries, std::optional<Norm> norm,
                        Tensor out);
  void attend_in_tiles(AttendArgs args, int bits, int keys);

  Context& context_;
  StepLayout step_{context_};
  Workspace splits_{context_};
  bool uses_matrices_ = false;
  uint64_t staged_at_ = 0;  // The queue's count of commands after the last `stage_keys`.
};

}  // namespace gemlet::vulkan
