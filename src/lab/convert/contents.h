// Which tensors a converted checkpoint holds, under which names and in which formats.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors/safetensors_header.h"
#include "lab/convert/convert.h"

namespace gemlet {

// A tensor of the text model.
struct TextModule {
  std::string name;  // As in Checkpoint::tensors.
  StoredTensor source;
  WeightFormat format;  // To write it in.

  bool is_expert_stack() const { return name.find(".experts.") != name.npos; }
  bool is_matrix() const { return source.rows > 1 || name.ends_with("proj"); }
  uint64_t bytes() const { return StoredTensor{format, source.count, source.rows, source.cols}.bytes(); }

  // What MLX calls it. The head stands beside the text model, not within it.
  std::string mlx_path(const std::string& text_prefix) const;

  // Its values, or else its codes, scales and biases, as a file lists them when it calls the module `path`.
  std::vector<ArraySpec> arrays(const std::string& path) const;
};

// A tensor that is passed on unread: those of the towers, and those that the text model has no use for.
struct Extra {
  ArraySpec array;  // As MLX has it.
  RawTensor source;
  bool moves_channels = false;  // A convolution that the source has with its channels first.
};

struct Contents {
  std::vector<TextModule> modules;
  std::vector<Extra> extras;
  std::string text_prefix;  // What MLX puts before the text model's names.

  uint64_t bytes() const;
  bool has_own_head() const;
};

// Whether it is a float matrix whose values were trained for a 4-bit grid, judging by a few of its rows.
bool is_trained_for_grid(const TextModule& module);

Contents plan_contents(const Checkpoint& checkpoint, const Conversion& conversion);

}  // namespace gemlet
