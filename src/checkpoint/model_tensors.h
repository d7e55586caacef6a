// Which tensors a config calls for, and the checks that turn what a file lists into them.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/checkpoint.h"
#include "checkpoint/raw_tensor.h"

namespace gemlet {

struct TensorSpec {
  std::string name;     // As in Checkpoint::tensors.
  std::string hf_name;  // In a safetensors file, after the prefix.
  std::string gguf_name;
  Shape shape;  // [n], [rows, cols] or [experts, rows, cols]
};

// The encoding of a tensor, or a refusal if its type is not one of ours.
Encoding require_readable_type(const std::string& name, const RawTensor& tensor);

// The tensors that the files list, from which a reader takes those that the model needs.
class TensorSource {
 public:
  // `origin` is blamed for what is missing. The names of the layers' tensors start with `layer_prefix`.
  TensorSource(std::filesystem::path origin, RawTensors tensors, std::string layer_prefix);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  const RawTensor& peek(const std::string& name) const;

  // Removes a tensor, which must have this shape and rows that are whole blocks of one of our encodings. A GGUF's NVFP4
  // matrix takes its global scales with it.
  StoredTensor take(const std::string& name, const Shape& shape);

  // The same for the 32-bit words that hold MLX's codes. The format and `cols` are the caller's to correct.
  StoredTensor take_words(const std::string& name, const Shape& shape);

  // Removes a tensor of any type, which must have the shape if one is given.
  RawTensor take_raw(const std::string& name, const std::optional<Shape>& shape = std::nullopt);

  // A layer's tensor that nothing took means that the config describes another model than the weights do.
  void refuse_leftovers() const;

  // Refuses what training may add and gemlet would not apply: a further part of a module that was taken, such as a bias
  // or an adapter, or a head of another kind.
  void refuse_additions() const;

 private:
  StoredTensor take_as(const std::string& name, const Shape& shape, WeightFormat format);

  std::filesystem::path origin_;
  RawTensors tensors_;
  std::string layer_prefix_;
  std::set<std::string, std::less<>> taken_modules_;
};

// How one container stores a tensor.
struct TensorReader {
  std::function<bool(const TensorSpec&)> has;
  std::function<StoredTensor(const TensorSpec&)> take;
};

// A tensor that quantisers add and that says nothing new of the weights: a shape, or a scale for engines that round the
// activations or the KV cache to a fixed range.
bool is_quantizers_hint(std::string_view name);

// Fills `checkpoint.tensors` with all that its config calls for, parting fused experts.
void collect_tensors(const TensorReader& reader, Checkpoint& checkpoint);

}  // namespace gemlet
