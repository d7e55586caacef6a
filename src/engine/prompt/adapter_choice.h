#pragma once

#include <cstdint>
#include <optional>

namespace gemlet {

// The LoRA adapter that a prompt is read with.
struct AdapterChoice {
  std::optional<int> index;  // In Checkpoint::adapters; unset for the model alone.

  // Differs for every adapter, and is 0 for none. It is the same in every process, and has only its low 63 bits.
  uint64_t salt = 0;
};

}  // namespace gemlet
