// How the values of a weight are laid out as bytes.
#pragma once

#include <cstdint>
#include <string>

namespace gemlet {

// The block types are ggml's, under ggml's names. `affine` is MLX's.
enum class Encoding : uint8_t {
  f32,
  f16,
  bf16,
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  iq2_xxs,
  iq2_xs,
  iq2_s,
  iq3_xxs,
  iq3_s,
  tq2_0,
  mxfp4,
  nvfp4,
  affine
};

struct WeightFormat {
  Encoding encoding = Encoding::f32;

  // For `affine` alone. A row is a little-endian stream of unsigned codes, and value = code * scale + bias. The scales
  // and the biases are two more arrays, each with one entry per group.
  int bits = 0;                          // 2, 3, 4, 5, 6 or 8
  int group = 0;                         // 32, 64 or 128
  Encoding scale_type = Encoding::bf16;  // f32, f16 or bf16

  bool operator==(const WeightFormat&) const = default;

  bool is_float() const { return encoding <= Encoding::bf16; }
  int block_values() const;                       // A row's length is a multiple of this.
  uint64_t row_bytes(uint64_t cols) const;        // Without an affine row's scales and biases.
  uint64_t scale_row_bytes(uint64_t cols) const;  // An affine row's scales, or its biases; otherwise 0.
  std::string name() const;                       // "Q4_0", "BF16", "MLX4/64"
};

// A matrix [rows, cols] in memory. As a linear layer it takes `cols` inputs to `rows` outputs.
struct Matrix {
  WeightFormat format;
  int rows = 0;
  int cols = 0;
  const uint8_t* data = nullptr;
  const uint8_t* scales = nullptr;  // Affine alone.
  const uint8_t* biases = nullptr;
  float global_scale = 1;  // NVFP4 alone: it multiplies every value.
};

}  // namespace gemlet
