// Quantised products for decoding, which is bound by memory. The weights are read once, as stored, a vector of blocks
// at a time; the inputs are transposed to match.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"

namespace gemlet::cpu::GEMLET_ISA::few_rows {

// A step covers whole super-blocks, even where that takes two vectors.
constexpr int kBlocksPerStep = kLanes > 8 ? kLanes : 8;
constexpr int kVectorsPerStep = kBlocksPerStep / kLanes;

// Without prefetching a row reaches 66-85% of the memory's speed; this far ahead, about 90%.
constexpr int kPrefetchBytes = 3072;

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

template <class Traits, int kRows>
GEMLET_INLINE void accumulate(const Block& block, const InputVector<Traits>* inputs, int input_stride,
                              Floats (&totals)[kRows]) {
  constexpr int kWordsPerRun = Traits::kRun / 4;
  GEMLET_UNROLL for (int run = 0; run < 32 / Traits::kRun; ++run) {
    const Floats scale = only_where(inputs->in_row, block.scale[run]);
    const Floats offset = only_where(inputs->in_row, block.offset[run]);
    ByteDot<Traits::kMaxCode> dots[kRows];
    GEMLET_UNROLL for (int i = 0; i < kWordsPerRun; ++i) {
      const int word = run * kWordsPerRun + i;
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) dots[r].add(i, block.codes[word],
                                                                inputs[r * input_stride].codes[word]);
    }
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
      const InputVector<Traits>& input = inputs[r * input_stride];
      totals[r] = add_run<Traits>(totals[r], dots[r].total(), scale, offset, input.scale, input.sums[run]);
    }
  }
}

// kRows inputs with each of kStreams sets of outputs.
template <class Format, int kRows, int kStreams>
void multiply_rows(const Outputs* streams, const uint8_t* prepared) {
  using Traits = typename Format::Traits;
  constexpr int kStepBytes = Format::kBytesPer8Blocks * (kBlocksPerStep / 8);
  const AffineLayout layout(*streams->weight);
  const int vectors = vectors_per_row(streams->weight->cols);

  const int blocks = streams->weight->cols / 32;
  RowStart at[kStreams];
  GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) at[s] =
      row_start<Format>(*streams[s].weight, streams[s].first, layout);

  for (int i = 0; i < streams->count; ++i) {
    Floats totals[kStreams][kRows] = {};
    const auto* inputs = reinterpret_cast<const InputVector<Traits>*>(prepared);
    for (const auto* end = inputs + vectors; inputs != end; inputs += kVectorsPerStep) {
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
        asm("" : "+r"(inputs));  // Loading the inputs again is cheaper than keeping them, which spills.
        GEMLET_UNROLL for (int line = 0; line < kStepBytes; line += 64) {
          __builtin_prefetch(at[s].codes + kPrefetchBytes / kStreams + line);
        }
        accumulate(decode_block<Format>(AlongRow<0>{{}, at[s]}, layout), inputs, vectors, totals[s]);
        if constexpr (kVectorsPerStep == 2) {
          accumulate(decode_block<Format>(AlongRow<kLanes>{{}, at[s]}, layout), inputs + 1, vectors, totals[s]);
        }
        at[s] = advanced<Format>(at[s], kBlocksPerStep, layout);
      }
    }
    GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
      at[s] = advanced<Format>(at[s], blocks - vectors * kLanes, layout);  // The last step may have run past the row.
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) streams[s].out[r * streams[s].stride + i] = sum_of(totals[s][r]);
    }
  }
}

// Rows go four, two or one at a time, through the same arithmetic. After the first group the weights are in cache.
template <class Format>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* /*scratch*/) {
  Outputs next = outputs;
  while (rows > 0) {
    const int group = rows >= 4 ? 4 : lesser(rows, 2);
    const auto kernel = group == 4   ? multiply_rows<Format, 4, 1>
                        : group == 2 ? multiply_rows<Format, 2, 1>
                                     : multiply_rows<Format, 1, 1>;
    kernel(&next, prepared);
    next.out += static_cast<ptrdiff_t>(group) * next.stride;
    prepared += prepared_bytes<typename Format::Traits>(group, next.weight->cols);
    rows -= group;
  }
}

template <class Format, class Traits = typename Format::Traits>
constexpr ProductKernel kKernel = {prepared_bytes<Traits>, prepare<Traits>, multiply<Format>, 16,
                                   multiply_rows<Format, 1, 2>};

}  // namespace gemlet::cpu::GEMLET_ISA::few_rows
