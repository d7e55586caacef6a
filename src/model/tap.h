#pragma once

#include <string>
#include <string_view>

#include "backend/tensor.h"

namespace gemlet {

// A place in the model, by its name in transformers: {"embed_tokens"}, {"layers", 4}, {"layers", 4,
// "self_attn.k_norm"}.
struct Stage {
  std::string_view path;
  int layer = -1;
  std::string_view part;

  std::string name() const {
    std::string whole(path);
    if (layer >= 0) whole.append(".").append(std::to_string(layer));
    if (!part.empty()) whole.append(".").append(part);
    return whole;
  }
};

// Watches a pass through the model, for a trace or for a drafter. It never changes a result.
class Tap {
 public:
  virtual ~Tap() = default;
  virtual bool wants(const Stage& stage) const = 0;

  // `values` holds the pass's rows from `first_row` on, in the back end's memory, and is valid during the call.
  virtual void record(const Stage& stage, int first_row, Tensor values) = 0;
};

inline void offer(Tap* tap, const Stage& stage, int first_row, Tensor values) {
  if (tap && values.rows > 0 && tap->wants(stage)) tap->record(stage, first_row, values);
}

}  // namespace gemlet
