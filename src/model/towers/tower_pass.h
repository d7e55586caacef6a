// What the four encoders share: one call's state, and the life of their weights.
#pragma once

#include "model/scratch.h"
#include "model/towers/encoder.h"
#include "model/towers/tower_weights.h"

namespace gemlet {

// The memory of one call.
struct TowerNeeds {
  uint64_t scratch_floats = 0;
  uint64_t host_floats = 0;  // Beside the result.
  TowerSize ops;
};

// One call of an encoder. When it ends, however it ends, it gives back all but the weights that are to stay.
class TowerPass {
 public:
  TowerPass(TowerWeights& tower, const EncodeOptions& options, const TowerNeeds& needs, float rms_epsilon);
  TowerPass(const TowerPass&) = delete;
  TowerPass& operator=(const TowerPass&) = delete;
  ~TowerPass();

  static uint64_t working_bytes(const TowerWeights& tower, const TowerNeeds& needs, uint64_t result_floats);

  // Calls work(range) for even tiles that cover `rows`.
  template <class Work>
  void for_each_tile(int rows, const Work& work) const {
    const int height = divide_up(rows, divide_up(rows, ops.tile_rows()));
    for (int first = 0; first < rows; first += height) work(RowRange{first, std::min(height, rows - first)});
  }

  // To be called before each layer, and after the last.
  void between_layers(int done, int layers);

  void between_ops() const {
    if (options_.between_ops) options_.between_ops();
  }

  // The soft tokens, from the rows that `embedder`, "embed_vision" or "embed_audio", takes.
  std::vector<float> embed(std::string_view embedder, Tensor x);

  void upload(std::span<const float> values, Tensor out) {
    backend.write(out.data, values.data(), values.size_bytes());
  }

  TowerWeights& weights;
  Backend& backend;
  TowerOps& ops;
  Scratch scratch;
  Tap* const tap;
  const float epsilon;

 private:
  const EncodeOptions& options_;
};

// A part of a tower, such as {"audio_tower.layers", 3}, at work on some rows. Names are those within the part.
class Module {
 public:
  Module(TowerPass& pass, std::string_view path, int layer = -1, int first_row = 0)
      : pass_(pass), path_(path), layer_(layer), first_row_(first_row) {}

  Module at(RowRange tile) const { return {pass_, path_, layer_, tile.first}; }
  TowerPass& pass() const { return pass_; }
  std::string name(std::string_view part) const { return Stage{path_, layer_, part}.name(); }

  const float* vector(std::string_view part, float factor = 1) const {
    return pass_.weights.vector(name(part), factor);
  }
  Norm norm(std::string_view part, float factor = 1) const { return {vector(part, factor), pass_.epsilon}; }

  // These add the layer's bias, if it has one. The second takes its result from scratch memory.
  void linear(std::string_view part, const Input& in, Tensor out) const;
  Tensor linear(std::string_view part, const Input& in) const;

  // Shows the tap a result of a part, or with no name, of the whole.
  void show(std::string_view part, Tensor values) const { offer(pass_.tap, {path_, layer_, part}, first_row_, values); }

 private:
  TowerPass& pass_;
  std::string_view path_;
  int layer_;
  int first_row_;
};

template <class Media>
class TowerEncoder : public Encoder<Media> {
 public:
  TowerEncoder(Backend& backend, TowerTensors tensors, const std::string& embedder)
      : weights(backend, std::move(tensors)), hidden(weights.stored(embedder + ".embedding_projection").rows) {}

  void unload() override { weights.release(); }

  uint64_t weight_bytes(Residency residency) const override {
    return residency == Residency::whole ? weights.whole_bytes() : weights.layer_bytes();
  }

  uint64_t working_bytes(int soft_tokens) const override {
    return TowerPass::working_bytes(weights, needs(soft_tokens), static_cast<uint64_t>(soft_tokens) * hidden);
  }

 protected:
  virtual TowerNeeds needs(int soft_tokens) const = 0;
  int tile_rows() const { return weights.backend().tower_ops().tile_rows(); }

  TowerWeights weights;
  const int hidden;  // Of the text model.
};

}  // namespace gemlet
