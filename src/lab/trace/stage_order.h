// The order in which the model computes its stages. Neither a safetensors file nor a folder keeps one, so it comes from
// their names.
#pragma once

#include <optional>
#include <string_view>

namespace gemlet {

// Compares in running order.
struct StagePlace {
  int block = 0;  // A stage outside the layers, or a whole stack of layers.
  int layer = 0;
  int part = 0;

  // An unknown name runs just before the longest known one that it starts with, and the deeper it lies the earlier.
  int height = 0;

  auto operator<=>(const StagePlace&) const = default;

  bool is_in_tower() const;  // Then its rows are not positions of the prompt.
  bool is_layer_result() const;
  std::optional<int> decoder_layer() const;
};

// A name that is wholly unknown comes last.
StagePlace place_of(std::string_view name);

// How many stages the model computes after `from`, up to and with `to`. Unset if that takes in a stack of layers of
// unknown depth. With no `from`, or one that belongs to another input, they are counted from the input of `to`.
std::optional<int> stages_between(std::optional<StagePlace> from, StagePlace to);

}  // namespace gemlet
