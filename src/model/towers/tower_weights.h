#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/tower_ops.h"
#include "checkpoint/towers/towers.h"

namespace gemlet {

// The weights of one tower in a back end. Each is loaded when it is first asked for, and stays until `release`.
class TowerWeights {
 public:
  TowerWeights(Backend& backend, TowerTensors tensors) : backend_(backend), tensors_(std::move(tensors)) {}

  Backend& backend() const { return backend_; }
  const StoredTensor& stored(const std::string& name) const { return tensors_.at(name); }
  bool has(const std::string& name) const { return tensors_.contains(name); }

  // With the bounds that are stored beside it, if any are.
  const Linear& linear(const std::string& name);

  // What make(stored values) returns, for a tensor that is not used as it is stored.
  template <class Make>
  float* derived(const std::string& name, const Make& make) {
    const auto found = vectors_.find(name);
    return found != vectors_.end() ? reinterpret_cast<float*>(found->second->data())
                                   : keep(name, make(stored(name).read_values()));
  }

  const float* vector(const std::string& name, float factor = 1);

  // Where the host's memory is the budget, the system is asked to forget the files' pages too.
  void release();

  // What all would take, and the most that one layer does. Whatever is in no layer counts as one more.
  uint64_t whole_bytes() const;
  uint64_t layer_bytes() const;

 private:
  struct LoadedLinear {
    std::unique_ptr<Weight> weight;
    Linear linear;
  };

  float* keep(const std::string& name, std::span<const float> values);
  Bounds read_bounds(const std::string& stem) const;
  uint64_t loaded_bytes(const std::string& name, const StoredTensor& tensor) const;

  Backend& backend_;
  TowerTensors tensors_;
  std::map<std::string, LoadedLinear> linears_;
  std::map<std::string, std::unique_ptr<Buffer>> vectors_;
};

}  // namespace gemlet
