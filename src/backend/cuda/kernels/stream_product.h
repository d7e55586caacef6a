// The product of up to kMaxDecodeRows rows with a matrix, whose speed is that of reading the matrix.
//
// A unit is 16 outputs: one strip, or with a gate, one strip of each of the two matrices. A block takes a run of units.
// Its warps form teams. A team takes one strip at a time, cut into chunks of a few tiles that its members take in turn.
// The order of summation therefore depends on the layout and the number of columns alone.
#pragma once

#include "backend/cuda/kernels/rows.h"

namespace gemlet::cuda {

constexpr int kStreamWarps = 16;
constexpr int kMostUnitsPerBlock = 32;
constexpr int kRingChunks = 2;  // Of each warp.

// Enough work to hide the latencies within a warp, but no more than its registers hold.
constexpr int chunk_tiles(int tile_bytes) { return tile_bytes <= 640 ? 3 : 2; }

// An add_normed that is done on the way in. Every block needs the whole result while others may already be writing, so
// they read private copies, [rows, cols] without gaps.
struct InputUpdate {
  const float* x = nullptr;  // Null for no update.
  const float* branch = nullptr;
  Norm norm;
  float scale = 1;
  float* result = nullptr;  // Gets a copy of what the input tensor gets.

  bool operator==(const InputUpdate&) const = default;
};

struct StreamTarget {
  const uint8_t* tiles = nullptr;
  Tensor out;

  bool operator==(const StreamTarget&) const = default;
};

struct StreamArgs {
  Tensor in;
  Norm norm;
  bool is_normed = false;
  InputUpdate update;

  StreamTarget targets[3];
  const uint8_t* up = nullptr;  // With this or a factor, the only target is a gate.
  Tensor factor;
  float* copy = nullptr;  // Gets what the only target gets, without gaps.

  int units = 0;            // Of all targets.
  int units_per_block = 0;  // At most.
  int team_size = 0;        // 4, 8 or 16

  // With `experts`, each blockIdx.y is one choice: it takes row choice / choices_per_input of `in` through that expert
  // to row `choice` of the target.
  const int32_t* experts = nullptr;
  int choices_per_input = 1;
  bool experts_are_known = false;  // Whether they can be read before the preceding launch ends.
  ExpertPlaces places;

  bool operator==(const StreamArgs&) const = default;
};

Kernel<StreamArgs> stream_product_kernel(Layout layout);

// Shared memory holds each warp's ring of chunks, then the rows, then their partial sums.

constexpr int stream_ring_bytes(int tile_bytes) {
  return kStreamWarps * kRingChunks * chunk_tiles(tile_bytes) * tile_bytes;
}

// A row as bfloat16, with zeros to the end of any chunk. The extra 16 bytes put neighbouring rows in different banks.
constexpr int stream_input_bytes(int cols) { return 2 * (round_up(cols, 64) + 128) + 16; }

constexpr int stream_sum_bytes(const StreamArgs& args) {
  return args.units_per_block * (args.up ? 2 : 1) * kStripRows * args.team_size * static_cast<int>(sizeof(float));
}

}  // namespace gemlet::cuda
