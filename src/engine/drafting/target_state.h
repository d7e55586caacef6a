#pragma once

#include <map>
#include <span>
#include <vector>

#include "model/decoder.h"

namespace gemlet {

struct StateRequest {
  bool last_hidden = false;
  std::vector<int> layers;  // Those whose output is wanted.
};

// The target's activations at one position, copied to the host so that they outlast the step.
class TargetState final : private Tap {
 public:
  TargetState(Backend& backend, const Decoder& target, const StateRequest& request);

  // To be set on the target's steps. Null unless layers were asked for.
  Tap* tap() { return layers_.empty() ? nullptr : this; }

  // Keeps one of the logit rows of the step that has just run.
  void keep(int row);

  std::span<const float> last_hidden() const { return last_hidden_; }  // Before the final norm.
  std::span<const float> layer_output(int layer) const { return layers_.at(layer).kept; }

 private:
  struct TappedLayer {
    std::vector<float> last_rows;  // Of the step, any of which may turn out to be the one to keep.
    std::vector<float> kept;
  };

  bool wants(const Stage& stage) const override;
  void record(const Stage& stage, int first_row, Tensor values) override;

  Backend& backend_;
  const Decoder& target_;
  std::vector<float> last_hidden_;
  std::map<int, TappedLayer> layers_;
};

}  // namespace gemlet
