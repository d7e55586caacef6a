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
struct TargetState {
  std::vector<float> last_hidden;  // Before the final norm.
  std::map<int, std::vector<float>> layer_outputs;
};

// Takes those from the target's steps.
class TargetTap final : private Tap {
 public:
  TargetTap(Backend& backend, const Decoder& target, const StateRequest& request);

  // To be set on the target's steps. Null unless layers were asked for.
  Tap* tap() { return last_rows_.empty() ? nullptr : this; }

  // Brings some logit rows of the step that has just run to the host. It has at most the back end's `logit_rows`.
  void fetch(RowRange rows);

  // Copies one of those.
  void keep(int row, TargetState& state) const;

 private:
  bool wants(const Stage& stage) const override;
  void record(const Stage& stage, int first_row, Tensor values) override;

  Backend& backend_;
  const Decoder& target_;
  bool wants_last_hidden_;
  RowRange fetched_;
  std::vector<float> last_hidden_;               // [fetched rows, hidden]
  std::map<int, std::vector<float>> last_rows_;  // By layer. Any of them may turn out to be one to keep.
};

}  // namespace gemlet
