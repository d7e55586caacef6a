#pragma once

#include "model/decoder_layer.h"
#include "model/per_layer_inputs.h"

namespace gemlet {

// Gemma 4's text model, written once for every size, weight format and device, and for the embedding model.
class Decoder {
 public:
  struct Limits {
    int step_rows = 0;     // The most rows in one step.
    int expert_slots = 0;  // The most that streaming may use; 0 loads every expert.

    // Beside a GPU that streams them, the experts of so many layers are kept in the host's memory, for this CPU too.
    int host_expert_layers = 0;
    Backend* cpu = nullptr;
  };

  // `between_layers` may throw to cancel loading.
  Decoder(Backend& backend, const Checkpoint& checkpoint, Limits limits, const std::function<void()>& between_layers);

  // A bound on the temporaries of a step of so many rows, and of its logits.
  static uint64_t scratch_bytes(const Config& config, const BackendTraits& traits, int rows);

  // The temporaries come in a few sizes, as new ones make a GPU wait. A step of `rows` has those for this many.
  static int scratch_rows(int rows, int most_rows);

  // Runs a step, which adds its keys and values to the blocks of its spans.
  void forward(const Step& step);

  // Logits before the soft cap for some of the last step's logit rows, as many as the back end's traits allow. They are
  // valid until the next call.
  Tensor logits(RowRange rows);

  // An embedding model's result for each sequence of the last step, all of whose rows were logit rows. It is
  // [sequences, embedding_size], not yet of unit length, and can be had once.
  std::vector<float> pool_sequences();

  // The last step's stream at its logit rows, before the final norm; valid until the next step.
  Tensor final_rows() const { return final_rows_; }
  Norm final_norm() const { return final_norm_; }
  const Weight& embeddings() const { return *embeddings_; }
  const DecoderLayer& layer(int index) const { return layers_[index]; }

  // Gives back the memory that a long step touched.
  void discard_scratch() { scratch_.discard(); }

  ExpertPool* expert_pool() const { return pool_.get(); }

 private:
  void open_pool(const Checkpoint& checkpoint, std::vector<StoredExperts> experts, const Limits& limits,
                 const std::function<void()>& between_layers);
  Pass begin(const Step& step);
  void find_adapted_rows(const Step& step);
  void embed(const Pass& pass) const;
  void run_layers(const Pass& pass);

  // In stages.cpp.
  void show_embeddings(const Pass& pass) const;
  void show_final_norm(const Pass& pass) const;

  Backend& backend_;
  const Config& config_;
  int most_rows_;
  Scratch scratch_;
  std::vector<std::unique_ptr<Buffer>> vectors_;
  Adapters adapters_;
  std::unique_ptr<Weight> embeddings_;
  std::unique_ptr<Weight> own_head_;  // Null if the embeddings serve as the head, or the model embeds.
  std::unique_ptr<Weight> embedding_projection_;
  Norm final_norm_;
  std::optional<PerLayerInputs> per_layer_inputs_;
  std::unique_ptr<HostExperts> host_experts_;
  std::unique_ptr<ExpertPool> pool_;
  std::vector<DecoderLayer> layers_;

  std::vector<Span> spans_;
  std::vector<AdaptedRows> adapted_;
  Tensor final_rows_;  // The last step's stream at its logit rows.
};

}  // namespace gemlet
