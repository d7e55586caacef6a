// The arithmetic of the CPU back end, as one table of single-threaded functions for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/weight_format.h"

namespace gemlet::cpu {

constexpr int kMaxRowsPerCall = 256;
constexpr int kMaxOutputsPerCall = 32;
constexpr int kMaxStreams = 4;
constexpr int kCombinedOutputs = 64;

// Of the scratch memory that `multiply` is given.
constexpr size_t kMultiplyScratchBytes = size_t{128} * 1024;

// Kernels may read, but never use, this many bytes past the end of each array of a matrix.
constexpr size_t kOverreadBytes = 1024;

// Some consecutive rows of a weight, and where their results go.
struct Outputs {
  const Matrix* weight;
  int first;
  int count;   // Up to the kernel's `outputs_per_call`, unless it has streams.
  float* out;  // out[r * stride + i] = input row r · weight row (first + i)
  int stride;
};

// A matrix product for one weight format, in two parts: the input rows are prepared once, which usually means
// quantised to int8, and then threads multiply them with different rows of the weight. Kernels with the same `prepare`
// can share what it made.
struct ProductKernel {
  size_t (*prepared_bytes)(int rows, int cols);
  void (*prepare)(const float* values, int row, int cols, uint8_t* prepared);
  void (*multiply)(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* scratch);
  int outputs_per_call;

  // If set, the same as `multiply` for streams(rows) sets of outputs of one count and format. A core reads faster when
  // it takes turns among distant parts of memory.
  int (*streams)(int rows) = nullptr;
  void (*multiply_streams)(const Outputs* streams, const uint8_t* prepared, int rows, uint8_t* scratch) = nullptr;
};

constexpr int kKeysPerBlock = 64;
constexpr int kMaxQueries = 32;

// Some queries that share a KV head, part of the way through their keys. Their result is `weighted / total`.
struct SoftmaxState {
  int count = 0;  // Up to kMaxQueries.
  int head_dim = 0;
  const float* queries = nullptr;  // [count, head_dim]
  float* highest = nullptr;        // [count]: the highest score so far, starting from kNoScore.
  float* total = nullptr;          // [count]: the sum of exp(score - highest).
  float* weighted = nullptr;       // [count, head_dim]: the values, summed with those weights.
};
constexpr float kNoScore = -1e30F;

// Keys and values at consecutive positions, wherever each is stored.
struct KeyBlock {
  int count = 0;
  int bits = 16;                       // As in KvFormat.
  int row_bytes = 0;                   // How far the next key or value usually is, for fetching ahead.
  const uint8_t* next_keys = nullptr;  // Those of the next block, likewise.
  const uint8_t* keys[kKeysPerBlock];
  const uint8_t* values[kKeysPerBlock];
  int first_seen[kMaxQueries];  // Each query sees the keys in [first_seen, end_seen), which may reach outside the
                                // block.
  int end_seen[kMaxQueries];
};

struct TowerKernels;

struct Kernels {
  const char* name;
  int kv_value_bytes;

  // With `many_rows` the kernel is the faster for a prompt. Without, a row's result does not depend on the others.
  ProductKernel (*product)(const WeightFormat& format, bool many_rows);

  // For Backend::load_encoder_matrix, whose rows are a multiple of 32 long. A row's result does not depend on the
  // others.
  ProductKernel (*encoder_product)(const WeightFormat& format);

  // These work in place too. `weight` may be null.
  void (*normalize)(const float* x, const float* weight, float epsilon, int count, float* out);
  void (*gelu_times)(const float* gate, const float* factor, int count, float* out);

  // out += x * factor
  void (*add_scaled)(const float* x, float factor, int count, float* out);

  // out[i] += scale * the sum over k of weights[k] * halves[i / kCombinedOutputs, k, i % kCombinedOutputs], for i below
  // `count`. The halves are float16.
  void (*add_combination)(const float* weights, int rank, const uint16_t* halves, float scale, int count, float* out);

  // Rounds to the type of an unquantised KV cache. `count` is a multiple of 32.
  void (*to_cache_type)(const float* x, int count, uint8_t* out);
  void (*attend)(const SoftmaxState& state, const KeyBlock& block);

  const TowerKernels* towers;
};

}  // namespace gemlet::cpu
