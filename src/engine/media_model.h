#pragma once

#include <memory>

#include "checkpoint/checkpoint.h"
#include "gemlet/options.h"

namespace gemlet {

// What a model has for seeing and hearing. Nothing is opened until a prompt needs it. Safe to use from several threads.
class MediaModel {
 public:
  MediaModel(const Checkpoint& checkpoint, const Options& options);
  ~MediaModel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
