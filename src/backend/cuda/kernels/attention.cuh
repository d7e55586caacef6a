// What attention does the same way in long and short steps.
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/kv_codes.cuh"

namespace gemlet::cuda {

// The kernels are built for heads of up to kDim values, and fill smaller ones up with zeros.
template <template <int, bool> class Family, bool kQuantised>
auto kernel_for_size(int head_dim) {
  if (head_dim <= 128) return Family<128, kQuantised>::kernel();
  return head_dim <= 256 ? Family<256, kQuantised>::kernel() : Family<512, kQuantised>::kernel();
}

template <template <int, bool> class Family>
auto kernel_for_head(const HeadShape& shape) {
  return shape.is_quantised() ? kernel_for_size<Family, true>(shape.head_dim)
                              : kernel_for_size<Family, false>(shape.head_dim);
}

__device__ inline uint2& four_halves(__half* first) { return *reinterpret_cast<uint2*>(first); }

// The fast sine is accurate only near zero, so whole turns come off first, with 2π in two parts.
__device__ inline float2 cosine_and_sine(float angle) {
  const float turns = rintf(angle * 0.159154943F);
  const float rest = fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
  return {__cosf(rest), __sinf(rest)};
}

// A warp norms, turns and rounds one head. What does not depend on the head's values is done on construction.
template <int kDim, bool kQuantised>
class HeadPreparer {
 public:
  // Shared memory of the warp's own, in which its lanes trade their runs of four pairs for eighths of a group.
  struct alignas(16) Scratch {
    __half values[kQuantised ? kDim : 8];
  };

  __device__ HeadPreparer(const RawHeads& heads, const HeadShape& shape, int position, Scratch& scratch)
      : heads_(heads), shape_(shape), scratch_(scratch), half_(shape.head_dim / 2) {
    for_each_run([&](int i, int first) {
      const bool is_back = first >= shape.front / 2;
      const float* own = is_back && heads.role == HeadRole::key ? nullptr : heads.norm.weight;
      const float* taken = is_back ? heads.back_weight : nullptr;
      const auto weights = [&](int col) { return four_or_ones(own, col / 4) * four_or_ones(taken, col / 4); };
      weights_[i][0] = weights(first);
      weights_[i][1] = weights(first + half_);
      const auto turn = [&](int n) {
        return cosine_and_sine(n < heads.turned_pairs ? position * exp2f(n * heads.log2_frequency_step) : 0);
      };
      const float2 turns[4] = {turn(first), turn(first + 1), turn(first + 2), turn(first + 3)};
      cosines_[i] = {turns[0].x, turns[1].x, turns[2].x, turns[3].x};
      sines_[i] = {turns[0].y, turns[1].y, turns[2].y, turns[3].y};
    });
  }

  // Writes a key or a value to `home`, in the cache's format; a query has none. Calls show(place, four halves) for all
  // of the head as attention reads it, once all of it has been read. A key and a value that are joined both write
  // their back, with the same bits.
  template <class Show>
  __device__ void prepare(int row, int head, uint8_t* home, Show show) const {
    if constexpr (kQuantised) {
      norm_and_turn(row, head, [&](int place, uint2 four) { four_halves(scratch_.values + place) = four; });
      __syncwarp();
#pragma unroll
      for (int first = 0; first < kDim; first += 8 * kWarp) mix_eight(first + 8 * lane_index(), home, show);
      __syncwarp();
    } else {
      norm_and_turn(row, head, [&](int place, uint2 four) {
        show(place, four);
        if (home) four_halves(reinterpret_cast<__half*>(home) + place) = four;
      });
    }
  }

 private:
  static constexpr int kRuns = divide_up(kDim / 2, 4 * kWarp);  // A lane's runs of four pairs.

  template <class Store>
  __device__ void norm_and_turn(int row, int head, Store store) const {
    const float* raw = row_of(heads_.x, row) + 2 * head * half_;
    float4 values[kRuns][2] = {};
    for_each_run([&](int i, int first) {
      values[i][0] = four_at(raw, first / 4);
      values[i][1] = four_at(raw, (first + half_) / 4);
    });
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) squares += sum_of_squares(values[i][0]) + sum_of_squares(values[i][1]);
    squares = warp_sum(squares);
    const float inverse = heads_.is_normed ? inverse_rms(squares, 2 * half_, heads_.norm.epsilon) : 1;
    const auto place = [&](int col) {
      return heads_.role == HeadRole::value ? shape_.value_place(col) : shape_.key_place(col);
    };
    for_each_run([&](int i, int first) {
      const float4 u = values[i][0] * weights_[i][0];
      const float4 w = values[i][1] * weights_[i][1];
      store(place(first), pack_f16((u * cosines_[i] - w * sines_[i]) * inverse));
      store(place(first + half_), pack_f16((w * cosines_[i] + u * sines_[i]) * inverse));
    });
  }

  template <class Show>
  __device__ void mix_eight(int place, uint8_t* home, Show show) const {
    const bool is_real = place < shape_.head_dim;
    uint4 halves = is_real ? *reinterpret_cast<const uint4*>(scratch_.values + place) : uint4{};
    const float2 pairs[4] = {unpack_f16(halves.x), unpack_f16(halves.y), unpack_f16(halves.z), unpack_f16(halves.w)};
    float v[8] = {pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y, pairs[2].x, pairs[2].y, pairs[3].x, pairs[3].y};
    mix_group(v);
    if (home) {
      const EightCodes codes(v, shape_.bits);
      if (is_real) codes.store(home, place, shape_.bits);
      halves = codes.halves(shape_.bits);
    } else {
      halves = {pack_f16(v[0], v[1]), pack_f16(v[2], v[3]), pack_f16(v[4], v[5]), pack_f16(v[6], v[7])};
    }
    if (!is_real) return;
    show(place, uint2{halves.x, halves.y});
    show(place + 4, uint2{halves.z, halves.w});
  }

  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (const int first = 4 * (i * kWarp + lane_index()); first < half_) visit(i, first);
    }
  }

  const RawHeads& heads_;
  const HeadShape& shape_;
  Scratch& scratch_;
  int half_;
  float4 weights_[kRuns][2] = {};
  float4 cosines_[kRuns] = {};
  float4 sines_[kRuns] = {};
};

__device__ inline uint8_t* head_at(uint8_t* rows, int capacity, int head, int slot, const HeadShape& shape) {
  return rows + (int64_t{head} * capacity + slot) * shape.row_bytes;
}

// For the whole warp to call.
__device__ inline const uint8_t* address_in_lane(const uint8_t* own, int lane) {
  return reinterpret_cast<const uint8_t*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own), lane));
}

// Runs of eight values are shuffled within a row, so that eight rows never share a bank.
__device__ inline int shuffled_col(int row, int col) { return col ^ (row % 8 * 8); }

// Heads in shared memory.
template <int kRows, int kDim>
struct alignas(16) HeadTile {
  __half values[kRows][kDim];

  __device__ __half* at(int row, int col) { return &values[row][shuffled_col(row, col)]; }

  // A warp fills one row with zeros.
  __device__ void clear(int row) {
    for_each_eight([&](int /*i*/, int col) { *reinterpret_cast<uint4*>(&values[row][col]) = {}; });
  }

  // A warp starts to copy one head. Unless it is `real`, zeros arrive in its place.
  __device__ void fetch(int row, const __half* head, int head_dim, bool real) {
    for_each_eight([&](int /*i*/, int col) {
      copy_async(at(row, col), head + (col < head_dim ? col : 0), real && col < head_dim);
    });
  }

  // The same for a head in a cache. If it is quantised, its codes arrive at the start of the row, and the warp then
  // unpacks them where they are. Copies must be aligned, so the codes may come with some bytes around them.
  template <bool kQuantised>
  __device__ void fetch(int row, const uint8_t* head, const HeadShape& shape, bool real) {
    if constexpr (kQuantised) {
      const int skew = reinterpret_cast<uintptr_t>(head) % 16;
      const int end = skew + shape.head_dim / kKvGroup * kv_group_bytes(shape.bits);
#pragma unroll
      for (int first = 0; first < kv_bytes(kDim, 8, 0) + 16; first += 16 * kWarp) {
        const int at = first + 16 * lane_index();
        if (at < end) copy_async(bytes_of(row) + at, head - skew + at, real);
      }
      if (lane_index() == 0) skew_of(row) = skew;
    } else {
      fetch(row, reinterpret_cast<const __half*>(head), shape.head_dim, real);
    }
  }

  // A lane's share of a row. The warp reads the codes of all the rows that it wants at once, and then unpacks them.
  struct Codes {
    EightCodes eights[divide_up(kDim, 8 * kWarp)];
  };

  __device__ Codes codes(int row, const HeadShape& shape) {
    Codes found;
    for_each_eight([&](int i, int col) {
      if (col < shape.head_dim) found.eights[i].load(bytes_of(row) + skew_of(row), col, shape.bits);
    });
    return found;
  }

  __device__ void unpack(int row, const Codes& codes, const HeadShape& shape) {
    __syncwarp();
    for_each_eight(
        [&](int i, int col) { *reinterpret_cast<uint4*>(at(row, col)) = codes.eights[i].halves(shape.bits); });
  }

  __device__ uint8_t* bytes_of(int row) { return reinterpret_cast<uint8_t*>(values[row]); }
  __device__ uint8_t& skew_of(int row) { return bytes_of(row)[sizeof values[row] - 1]; }

  template <class Visit>
  __device__ static void for_each_eight(Visit visit) {
#pragma unroll
    for (int first = 0; first < kDim; first += 8 * kWarp) {
      if (const int col = first + 8 * lane_index(); col < kDim) visit(first / (8 * kWarp), col);
    }
  }
};

constexpr float kNoScore = -1e30F;  // Finite, so that its difference from itself is 0.

}  // namespace gemlet::cuda
