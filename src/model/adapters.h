#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"

namespace gemlet {

// The factors of a checkpoint's LoRA adapters in a back end's memory, by the weights that they change.
class Adapters {
 public:
  Adapters(Backend& backend, const Checkpoint& checkpoint);

  // What they take there.
  static uint64_t bytes(const Checkpoint& checkpoint);

  // Loads each adapter's factors for the matrix of this name.
  void attach(const Weight& weight, const std::string& name);

  // Of rank 0 if that adapter leaves the weight alone.
  LowRank factors(int adapter, const Weight& weight) const;

 private:
  LowRank load(const LoraFactors& stored);

  Backend& backend_;
  const std::vector<Adapter>& stored_;
  std::unique_ptr<Buffer> buffer_;
  uint64_t used_bytes_ = 0;
  std::unordered_map<const Weight*, std::vector<LowRank>> by_weight_;  // One for each adapter.
};

}  // namespace gemlet
