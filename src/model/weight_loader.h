#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"
#include "model/adapters.h"

namespace gemlet {

// The tensors of a checkpoint under one prefix, such as "layers.3.", on their way to a back end.
class WeightLoader {
 public:
  // Vectors are kept alive in `vectors`; matrices belong to the caller, and are attached to any `adapters`.
  WeightLoader(Backend& backend, const Checkpoint& checkpoint, std::vector<std::unique_ptr<Buffer>>& vectors,
               Adapters* adapters = nullptr, std::string prefix = "")
      : backend_(backend),
        checkpoint_(checkpoint),
        vectors_(vectors),
        adapters_(adapters),
        prefix_(std::move(prefix)) {}

  WeightLoader under(const std::string& name) const {
    return {backend_, checkpoint_, vectors_, adapters_, prefix_ + name + "."};
  }

  Backend& backend() const { return backend_; }
  const Config& config() const { return checkpoint_.config; }
  const StoredTensor& stored(const std::string& name) const { return checkpoint_.tensor(prefix_ + name); }

  std::unique_ptr<Weight> matrix(const std::string& name) const {
    std::unique_ptr<Weight> weight = matrix(stored(name));
    if (adapters_) adapters_->attach(*weight, prefix_ + name);
    return weight;
  }
  std::unique_ptr<Weight> matrix(const StoredTensor& tensor) const {
    return config().embeds() ? backend_.load_encoder_matrix(tensor) : backend_.load_matrix(tensor);
  }

  float scalar(const std::string& name) const { return stored(name).read_values().front(); }
  Norm norm(const std::string& name) const { return {vector(name), config().rms_epsilon}; }

  const float* vector(const std::string& name, float factor = 1) const {
    std::vector<float> values = stored(name).read_values();
    for (float& value : values) value *= factor;
    const size_t bytes = values.size() * sizeof(float);
    uint8_t* loaded = vectors_.emplace_back(backend_.allocate(bytes))->data();
    backend_.write(loaded, values.data(), bytes);
    return reinterpret_cast<const float*>(loaded);
  }

 private:
  Backend& backend_;
  const Checkpoint& checkpoint_;
  std::vector<std::unique_ptr<Buffer>>& vectors_;
  Adapters* adapters_;
  std::string prefix_;
};

}  // namespace gemlet
