// Quantised products for 1 to 8 rows, as in decoding. The weights are read once, as stored, a vector of blocks
// at a time; the inputs are transposed to match.
#pragma once

#include <type_traits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"

namespace gemlet::cpu::GEMLET_ISA::few_rows {

constexpr int kMostRows = 8;

// A step covers whole super-blocks, even where that takes two vectors.
constexpr int kBlocksPerStep = kLanes > 8 ? kLanes : 8;
constexpr int kVectorsPerStep = kBlocksPerStep / kLanes;

// A step of 512-bit vectors asks for so many lines at once that fetching them into the first-level cache stalls the
// core. On Zen 4, decoding is about 30% faster with them fetched further ahead, into the second.
constexpr int kPrefetchLocality = kLanes == 16 ? 2 : 3;
constexpr int kNearPrefetchBytes = kLanes == 16 ? 4 * kPrefetchBytes : kPrefetchBytes;

// With more rows there is more arithmetic to hide the wait behind. This is over all of a kernel's streams.
constexpr int kFarPrefetchBytes = 3072;

// What the inputs may take of a first-level cache of 32 KiB, beside the weights and the totals.
constexpr int kCachedInputBytes = 19 * 1024;

// One block of inputs in each lane.
template <class Traits>
struct InputVector {
  Words codes[8];
  Floats scale;
  Floats sums[32 / Traits::kRun];
  Ints in_row;  // Clear for lanes past the end of the row, where the weights' bytes are not weights.
};

GEMLET_INLINE int vectors_per_row(int cols) {
  return (cols / 32 + kBlocksPerStep - 1) / kBlocksPerStep * kVectorsPerStep;
}

template <class Traits>
size_t prepared_bytes(int rows, int cols) {
  return sizeof(InputVector<Traits>) * vectors_per_row(cols) * rows;
}

template <class Traits>
void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  auto* out = reinterpret_cast<InputVector<Traits>*>(prepared + prepared_bytes<Traits>(row, cols));
  for (int first = 0; first < vectors_per_row(cols) * kLanes; first += kLanes, ++out) {
    QuantizedInputs<Traits> blocks[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      if (first + lane < cols / 32) {
        quantize(values + 32 * (first + lane), blocks[lane]);
      } else {
        blocks[lane] = {};
      }
      out->scale[lane] = blocks[lane].scale;
      for (int run = 0; run < 32 / Traits::kRun; ++run) out->sums[run][lane] = blocks[lane].sums[run];
    }
    GEMLET_UNROLL for (int half = 0; half < 2; ++half) {
      store(out->codes + 4 * half, gather_chunks([&](int lane) { return blocks[lane].codes + 16 * half; }));
    }
    out->in_row = lane_numbers() + first < cols / 32;
  }
}

// Adds one block in each lane to kRows totals. Both kernels add through this, in the order of the columns, so that a
// row's bits do not depend on how many rows there are.
template <int kRows, class Traits>
GEMLET_INLINE void accumulate(const Block& block, const InputVector<Traits>* inputs, ptrdiff_t input_stride,
                              Floats* totals) {
  constexpr int kWordsPerRun = Traits::kRun / 4;
  GEMLET_UNROLL for (int run = 0; run < 32 / Traits::kRun; ++run) {
    ByteDot<Traits::kMaxCode> dots[kRows];
    GEMLET_UNROLL for (int i = 0; i < kWordsPerRun; ++i) {
      const int word = run * kWordsPerRun + i;
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
        dots[r].add(i, block.codes[word], inputs[r * input_stride].codes[word]);
      }
    }
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
      const InputVector<Traits>& input = inputs[r * input_stride];
      totals[r] = add_run<Traits>(totals[r], dots[r].total(), block.scale[run], block.offset[run], input.scale,
                                  input.sums[run]);
    }
  }
}

// Calls use(block, its inputs) for each vector of the step at `at`.
template <class Format, class Inputs, class Use>
GEMLET_INLINE void decode_step(const RowStart& at, const AffineLayout& layout, const Inputs* inputs, Use use) {
  const auto decode = [&](const auto& lanes, const Inputs* own) GEMLET_INLINE_LAMBDA {
    Block block = decode_block<Format>(lanes, layout);
    GEMLET_UNROLL for (Floats& scale : block.scale) scale = only_where(own->in_row, scale);
    GEMLET_UNROLL for (Floats& offset : block.offset) offset = only_where(own->in_row, offset);
    use(block, own);
  };
  decode(AlongRow<0>{{}, at}, inputs);
  if constexpr (kVectorsPerStep == 2) decode(AlongRow<kLanes>{{}, at}, inputs + 1);
}

template <class Format>
constexpr int kStepBytes = Format::kBytesPer8Blocks*(kBlocksPerStep / 8);

template <class Format>
GEMLET_INLINE void prefetch_step(const uint8_t* codes) {
  GEMLET_UNROLL for (int line = 0; line < kStepBytes<Format>; line += 64) {
    __builtin_prefetch(codes + line, 0, kPrefetchLocality);
  }
}

// On Zen 3, two streams are about 13% faster than one. Four gain another 7% for one row, but lose 10% for four rows,
// and as much for MLX, whose three arrays make twelve places that crowd the same sets of the cache.
template <class Format>
constexpr int stream_count(int rows) {
  return rows == 1 && !IsAffine<Format> ? kMaxStreams : 2;
}

// kRows inputs with each set of outputs, which take turns. All but the first find the inputs in the nearest cache.
template <class Format, int kRows>
void take_turns(const Outputs* streams, const uint8_t* prepared) {
  constexpr int kStreams = stream_count<Format>(kRows);
  using Inputs = InputVector<typename Format::Traits>;
  const AffineLayout layout(*streams->weight);
  const int vectors = vectors_per_row(streams->weight->cols);

  const int blocks = streams->weight->cols / 32;
  RowStart at[kStreams];
  GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
    at[s] = row_start<Format>(*streams[s].weight, streams[s].first, layout);
  }

  for (int i = 0; i < streams->count; ++i) {
    Floats totals[kStreams][kRows] = {};
    const auto* inputs = reinterpret_cast<const Inputs*>(prepared);
    for (const auto* end = inputs + vectors; inputs != end; inputs += kVectorsPerStep) {
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
        asm("" : "+r"(inputs));  // Loading the inputs again is cheaper than keeping them, which spills.
        prefetch_step<Format>(at[s].codes + (kRows == 1 ? kNearPrefetchBytes : kFarPrefetchBytes / kStreams));
        decode_step<Format>(at[s], layout, inputs, [&](const Block& block, const Inputs* own) GEMLET_INLINE_LAMBDA {
          accumulate<kRows>(block, own, vectors, totals[s]);
        });
        pin(totals[s][0]);  // Or all streams' prefetches are moved into one burst, which stalls the core.
        at[s] = advanced<Format>(at[s], kBlocksPerStep, layout);
      }
    }
    GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
      at[s] = advanced<Format>(at[s], blocks - vectors * kLanes, layout);  // The last step may have run past the row.
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) streams[s].out[r * streams[s].stride + i] = sum_of(totals[s][r]);
    }
  }
}

// Any number of inputs, with their totals in memory. Each block is still decoded only once, and long rows go a stretch
// of columns at a time, so that the inputs stay in the first-level cache.
template <class Format>
__attribute__((noinline)) void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* scratch) {
  using Inputs = InputVector<typename Format::Traits>;
  const AffineLayout layout(*outputs.weight);
  const auto start = [&](int output) GEMLET_INLINE_LAMBDA {
    return row_start<Format>(*outputs.weight, outputs.first + output, layout);
  };
  const int vectors = vectors_per_row(outputs.weight->cols);
  const int stretch = kCachedInputBytes / static_cast<int>(sizeof(Inputs) * kVectorsPerStep * rows) * kVectorsPerStep;

  // Memory is fetched in its own order, which with several stretches means the weights of the next call.
  const uint8_t* ahead = stretch < vectors ? start(outputs.count).codes : start(0).codes + kFarPrefetchBytes;

  auto* totals = reinterpret_cast<Floats*>(scratch);  // [outputs, rows]
  __builtin_memset(totals, 0, sizeof(Floats) * outputs.count * rows);
  for (int first = 0; first < vectors; first += stretch) {
    for (ptrdiff_t i = 0; i < outputs.count; ++i) {
      RowStart at = advanced<Format>(start(i), ptrdiff_t{first} * kLanes, layout);
      const auto* inputs = reinterpret_cast<const Inputs*>(prepared) + first;
      for (const auto* end = inputs + lesser(stretch, vectors - first); inputs != end; inputs += kVectorsPerStep) {
        prefetch_step<Format>(ahead);
        decode_step<Format>(at, layout, inputs, [&](const Block& block, const Inputs* own) GEMLET_INLINE_LAMBDA {
          for (ptrdiff_t r = 0; r < rows; ++r) accumulate<1>(block, own + r * vectors, 0, totals + i * rows + r);
        });
        at = advanced<Format>(at, kBlocksPerStep, layout);
        ahead += kStepBytes<Format>;
      }
    }
  }
  for (int r = 0; r < rows; ++r) {
    for (int i = 0; i < outputs.count; ++i) outputs.out[r * outputs.stride + i] = sum_of(totals[i * rows + r]);
  }
}

// The formats that most weights come in get a kernel for each number of rows. For all, that is slow to compile.
template <class Format>
constexpr bool kIsCommon = std::is_same_v<Format, SmallBlocks<4, false>> || std::is_same_v<Format, Q8Zero> ||
                           std::is_same_v<Format, Q4KOrQ5K<4>> || std::is_same_v<Format, Q6K> ||
                           std::is_same_v<Format, Affine<4, true>> || std::is_same_v<Format, Affine<8, true>>;

template <class Format, int kRows = 1>
void multiply_streams(const Outputs* streams, const uint8_t* prepared, int rows, uint8_t* scratch) {
  if (rows == kRows) return take_turns<Format, kRows>(streams, prepared);
  if constexpr (kIsCommon<Format> && kRows < kMostRows) {
    multiply_streams<Format, kRows + 1>(streams, prepared, rows, scratch);
  } else {
    multiply<Format>(streams[0], prepared, rows, scratch);
    multiply<Format>(streams[1], prepared, rows, scratch);
  }
}

template <class Format, class Traits = typename Format::Traits>
constexpr ProductKernel kKernel = {prepared_bytes<Traits>, prepare<Traits>,         multiply<Format>, 16,
                                   stream_count<Format>,   multiply_streams<Format>};

}  // namespace gemlet::cpu::GEMLET_ISA::few_rows
