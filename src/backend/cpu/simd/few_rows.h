// Quantised products for 1 to 8 rows, as in decoding. The weights are read once, as stored, a vector of blocks
// at a time; the inputs are transposed to match.
#pragma once

#include <type_traits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"
#include "backend/operands.h"

namespace gemlet::cpu::GEMLET_ISA::few_rows {

// A step covers whole super-blocks, even where that takes two vectors.
constexpr int kBlocksPerStep = kLanes > 8 ? kLanes : 8;
constexpr int kVectorsPerStep = kBlocksPerStep / kLanes;

// A step of 512-bit vectors asks for so many lines at once that fetching them into the first-level cache stalls the
// core. On Zen 4, decoding is about 30% faster with them fetched further ahead, into the second. `take_stretches` has
// more arithmetic between its requests, and on Zen 5 is 4% faster with the first.
constexpr int kPrefetchLocality = kLanes == 16 ? 2 : 3;
constexpr int kNearPrefetchBytes = kLanes == 16 ? 4 * kPrefetchBytes : kPrefetchBytes;

// With more rows there is more arithmetic to hide the wait behind. This is over all of a kernel's streams.
constexpr int kFarPrefetchBytes = 3072;

// What the inputs may take of a first-level cache of 32 KiB, beside the weights and the totals.
constexpr int kCachedInputBytes = 19 * 1024;
constexpr int kOutputsAtOnce = kLanes == 16 ? 8 : 16;  // Whose totals fit the rest, when they are in memory.

// The formats that most weights come in get more kernels of their own. For all, that is slow to compile.
template <class Format>
constexpr bool kIsCommon = std::is_same_v<Format, SmallBlocks<4, false>> || std::is_same_v<Format, Q8Zero> ||
                           std::is_same_v<Format, Q4KOrQ5K<4>> || std::is_same_v<Format, Q6K> ||
                           std::is_same_v<Format, Affine<4, true>> || std::is_same_v<Format, Affine<8, true>>;

// With 256-bit vectors, a step of these waits more on its own transposition than on memory. So the next step's comes
// first, which on Zen 3 gains 5% for Q4_0 and 8% for MLX. With more rows, or other formats, the registers run out.
template <class Format>
constexpr bool works_ahead(int rows) {
  if (kLanes != 8) return false;
  return std::is_same_v<Format, Affine<4, true>> ? rows <= 4
                                                 : std::is_same_v<Format, SmallBlocks<4, false>> && rows == 1;
}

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

// Adds kBlocks vectors of blocks, each times kRows inputs, to `so_far`, giving `totals`: [rows, blocks]. Both kernels
// add through this, in the order of the columns, so that a row's bits do not depend on how many rows there are.
template <int kRows, int kBlocks, class Traits>
GEMLET_INLINE void accumulate(const Block (&blocks)[kBlocks], const InputVector<Traits>* inputs, ptrdiff_t input_stride,
                              const Floats* so_far, Floats* totals) {
  constexpr int kWordsPerRun = Traits::kRun / 4;
  GEMLET_UNROLL for (int run = 0; run < 32 / Traits::kRun; ++run) {
    ByteDot<Traits::kMaxCode> dots[kRows][kBlocks];
    GEMLET_UNROLL for (int i = 0; i < kWordsPerRun; ++i) {
      const int word = run * kWordsPerRun + i;
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
        Words codes = inputs[r * input_stride].codes[word];
        if constexpr (kBlocks > 1) hold(codes);
        GEMLET_UNROLL for (int b = 0; b < kBlocks; ++b) dots[r][b].add(i, blocks[b].codes[word], codes);
      }
    }
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
      const InputVector<Traits>& input = inputs[r * input_stride];
      const Floats scale = input.scale;
      const Floats sums = input.sums[run];
      GEMLET_UNROLL for (int b = 0; b < kBlocks; ++b) {
        const int at = r * kBlocks + b;
        totals[at] = add_run<Traits>((run == 0 ? so_far : totals)[at], dots[r][b].total(), blocks[b].scale[run],
                                     blocks[b].offset[run], scale, sums);
      }
    }
  }
}

// The same for any number of inputs, as many at once as have registers.
template <int kAtOnce, int kBlocks, class Inputs>
GEMLET_INLINE void accumulate_all(int rows, const Block (&blocks)[kBlocks], const Inputs* inputs,
                                  ptrdiff_t input_stride, const Floats* so_far, Floats* totals) {
  for (; rows >= kAtOnce; rows -= kAtOnce) {
    accumulate<kAtOnce>(blocks, inputs, input_stride, so_far, totals);
    inputs += kAtOnce * input_stride;
    so_far += kAtOnce * kBlocks;
    totals += kAtOnce * kBlocks;
  }
  if constexpr (kAtOnce > 1) accumulate_all<kAtOnce - 1>(rows, blocks, inputs, input_stride, so_far, totals);
}

// decode_block, with zeros for the scales and offsets of the lanes that are not `in_row`.
template <class Format, class Lanes>
GEMLET_INLINE Block decode_in_row(const Lanes& lanes, const AffineLayout& layout, const Ints& in_row) {
  Block block = decode_block<Format>(lanes, layout);
  GEMLET_UNROLL for (Floats& scale : block.scale) scale = only_where(in_row, scale);
  GEMLET_UNROLL for (Floats& offset : block.offset) offset = only_where(in_row, offset);
  return block;
}

// Calls use(a vector of blocks from each of `at`, their inputs) for each vector of a step.
template <class Format, int kBlocks, int kCount = kLanes, class Inputs, class Use>
GEMLET_INLINE void decode_step(const RowStart* at, const AffineLayout& layout, const Inputs* inputs, Use use) {
  const auto decode = [&](auto lanes, const Inputs* own) GEMLET_INLINE_LAMBDA {
    Block blocks[kBlocks];
    GEMLET_UNROLL for (int b = 0; b < kBlocks; ++b) {
      lanes.step = at[b];
      blocks[b] = decode_in_row<Format>(lanes, layout, own->in_row);
    }
    use(blocks, own);
  };
  decode(AlongRow<0, kCount>{}, inputs);
  if constexpr (kVectorsPerStep == 2) decode(AlongRow<kLanes>{}, inputs + 1);
}

template <class Format, int kBlocks = kBlocksPerStep>
constexpr int kStepBytes = Format::kBytesPer8Blocks*(kBlocks / 8);

template <int kBytes, int kLocality = 3>
GEMLET_INLINE void prefetch(const uint8_t* codes) {
  GEMLET_UNROLL for (int line = 0; line < kBytes; line += 64) __builtin_prefetch(codes + line, 0, kLocality);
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

  // The 26B's rows end with under half a step of 512-bit vectors, which takes half the loads.
  constexpr bool kHasHalfSteps = kLanes == 16 && kRows == 1 && kIsCommon<Format>;
  RowStart at[kStreams];
  GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
    at[s] = row_start<Format>(*streams[s].weight, streams[s].first, layout);
  }
  [[maybe_unused]] Chunks fetched{};
  if constexpr (works_ahead<Format>(kRows))
    decode_block<Format>(OneStepAhead{{{}, at[0]}, {{}, at[0]}, &fetched}, layout);

  for (int i = 0; i < streams->count; ++i) {
    Floats totals[kStreams][kRows] = {};
    const auto* inputs = reinterpret_cast<const Inputs*>(prepared);
    int blocks_left = blocks;
    const auto step = [&]<int kBlocks>(std::integral_constant<int, kBlocks>) GEMLET_INLINE_LAMBDA {
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
        asm("" : "+r"(inputs));  // Loading the inputs again is cheaper than keeping them, which spills.
        prefetch<kStepBytes<Format, kBlocks>, kPrefetchLocality>(
            at[s].codes + (kRows == 1 ? kNearPrefetchBytes : kFarPrefetchBytes / kStreams));
        const auto add = [&](const Block(&block)[1], const Inputs* own)
                             GEMLET_INLINE_LAMBDA { accumulate<kRows>(block, own, vectors, totals[s], totals[s]); };
        if constexpr (works_ahead<Format>(kRows)) {
          const OneStepAhead lanes{{{}, at[s]}, {{}, at[(s + 1) % kStreams]}, &fetched};
          add({decode_in_row<Format>(lanes, layout, inputs->in_row)}, inputs);
        } else {
          decode_step<Format, 1, kBlocks / kVectorsPerStep>(at + s, layout, inputs, add);
        }
        pin(totals[s][0]);  // Or all streams' prefetches are moved into one burst, which stalls the core.
        at[s] = advanced<Format>(at[s], lesser(blocks_left, kBlocksPerStep), layout);
      }
    };
    for (; blocks_left > (kHasHalfSteps ? 8 : 0); blocks_left -= kBlocksPerStep, inputs += kVectorsPerStep) {
      step(std::integral_constant<int, kBlocksPerStep>());
    }
    if constexpr (kHasHalfSteps) {
      if (blocks_left > 0) step(std::integral_constant<int, 8>());
    }
    if constexpr (kStreams == 4) {
      const Floats4 sums = sums_of({totals[0][0], totals[1][0], totals[2][0], totals[3][0]});
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) streams[s].out[i] = sums[s];
    } else {
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
        GEMLET_UNROLL for (int r = 0; r < kRows; ++r) streams[s].out[r * streams[s].stride + i] = sum_of(totals[s][r]);
      }
    }
  }
}

// out[i] = the sum of totals[i * stride], for i below `count`. It reads, and drops, what follows up to a multiple of
// four.
GEMLET_INLINE void write_sums(const Floats* totals, ptrdiff_t stride, int count, float* out) {
  for (; count > 0; count -= 4, totals += 4 * stride, out += 4) {
    const Floats4 sums = sums_of({totals[0], totals[stride], totals[2 * stride], totals[3 * stride]});
    if (count >= 4) {
      store(out, sums);
    } else {
      for (int i = 0; i < count; ++i) out[i] = sums[i];
    }
  }
}

// Any number of inputs, with their totals in memory, and kStreams sets of outputs, which share each load of an input.
// Long rows go a stretch of columns at a time, so that the inputs stay in the first-level cache.
template <class Format, int kStreams>
__attribute__((noinline)) void take_stretches(const Outputs* streams, const uint8_t* prepared, int rows,
                                              uint8_t* scratch) {
  using Inputs = InputVector<typename Format::Traits>;
  const AffineLayout layout(*streams->weight);
  const auto start = [&](int s, int output) GEMLET_INLINE_LAMBDA {
    return row_start<Format>(*streams[s].weight, streams[s].first + output, layout);
  };
  const int vectors = vectors_per_row(streams->weight->cols);
  const int stretch = kCachedInputBytes / static_cast<int>(sizeof(Inputs) * kVectorsPerStep * rows) * kVectorsPerStep;
  static constexpr Floats kZeros[kMaxDecodeRows * kStreams] = {};
  const ptrdiff_t per_output = ptrdiff_t{rows} * kStreams;

  for (int done = 0; done < streams->count; done += kOutputsAtOnce) {
    const int count = lesser(kOutputsAtOnce, streams->count - done);
    auto* totals = reinterpret_cast<Floats*>(scratch);  // [outputs, rows, streams]

    // Memory is fetched in its own order, which with several stretches means the next outputs' weights.
    const uint8_t* ahead[kStreams];
    GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
      ahead[s] = stretch < vectors ? start(s, done + count).codes : start(s, done).codes + kFarPrefetchBytes;
    }
    for (int first = 0; first < vectors; first += stretch) {
      for (int i = 0; i < count; ++i) {
        RowStart at[kStreams];
        GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
          at[s] = advanced<Format>(start(s, done + i), ptrdiff_t{first} * kLanes, layout);
        }
        const Floats* so_far = first == 0 ? kZeros : totals + i * per_output;
        const auto* inputs = reinterpret_cast<const Inputs*>(prepared) + first;
        for (const auto* end = inputs + lesser(stretch, vectors - first); inputs != end; inputs += kVectorsPerStep) {
          GEMLET_UNROLL for (const uint8_t* codes : ahead) prefetch<kStepBytes<Format>>(codes);
          decode_step<Format, kStreams>(
              at, layout, inputs, [&](const auto& blocks, const Inputs* own) GEMLET_INLINE_LAMBDA {
                accumulate_all<kStreams == 1 ? 1 : 4>(rows, blocks, own, vectors, so_far, totals + i * per_output);
                so_far = totals + i * per_output;
              });
          GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
            at[s] = advanced<Format>(at[s], kBlocksPerStep, layout);
            ahead[s] += kStepBytes<Format>;
          }
        }
      }
    }
    for (ptrdiff_t r = 0; r < rows; ++r) {
      GEMLET_UNROLL for (int s = 0; s < kStreams; ++s) {
        write_sums(totals + r * kStreams + s, per_output, count, streams[s].out + r * streams[s].stride + done);
      }
    }
  }
}

template <class Format>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* scratch) {
  take_stretches<Format, 1>(&outputs, prepared, rows, scratch);
}

template <class Format, int kRows = 1>
void multiply_streams(const Outputs* streams, const uint8_t* prepared, int rows, uint8_t* scratch) {
  if (rows == kRows) return take_turns<Format, kRows>(streams, prepared);
  if constexpr (kIsWide) {
    take_stretches<Format, 2>(streams, prepared, rows, scratch);
  } else if constexpr (kIsCommon<Format> && kRows < kMaxDecodeRows) {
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
