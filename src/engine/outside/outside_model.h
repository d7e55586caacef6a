#pragma once

#include "engine/sequence.h"
#include "engine/setup.h"
#include "gemlet/outside.h"
#include "model/per_layer_inputs.h"

namespace gemlet {

// Takes sequences through an outside decoder: it makes their embeddings and per-layer inputs, and knows which tokens
// the decoder's cache holds. All but `check` is for the thread that has the turn.
class OutsideModel {
 public:
  // The setup's back end is the CPU, and its checkpoint has the three per-layer tables.
  OutsideModel(const Setup& setup, const StoredTensor& embeddings, std::shared_ptr<OutsideDecoder> decoder,
               OutsideLimits limits);

  const OutsideLimits& limits() const { return limits_; }

  // Throws if a sound is longer than the decoder can hear.
  void check(const EncodedPrompt& text) const;

  // Runs one step, from where the sequence parts from what the decoder holds, and returns its positions. Those from
  // `first_logits` on are run in any case, and never share a step with earlier ones.
  RowRange step(Sequence& sequence, int first_logits);

  // [1, vocabulary] before the soft cap, for a row of the last step. It is valid until the next call.
  Tensor logits(int row);

  // After a failure, which may have spoilt the decoder's cache.
  void forget() { held_.clear(); }

  void trace(EncodedPrompt text, const Trace& trace);

 private:
  void forward(Sequence& sequence, RowRange positions, bool needs_logits);
  SoftRows encode(const MediaRun& run);

  const Config& config_;
  Backend& backend_;
  std::shared_ptr<OutsideDecoder> decoder_;
  OutsideLimits limits_;

  std::vector<std::unique_ptr<Buffer>> vectors_;
  std::unique_ptr<Weight> embeddings_;
  PerLayerInputs per_layer_inputs_;
  Scratch scratch_;

  std::vector<TokenKey> held_;
  std::vector<float> logits_;
};

}  // namespace gemlet
