#include "backend/cuda/kernels/stored_values.cuh"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

template <Scaling kScaling, class PartsAt>
__device__ void write_record(uint8_t* address, PartsAt parts_in_row) {
  Record<kScaling> record{};
  constexpr int kGroups = Record<kScaling>::kGroups;
  for (int group = 0; group < kGroups; ++group) record.set(group, parts_in_row(group * 64 / kGroups));
  *reinterpret_cast<Record<kScaling>*>(address) = record;
}

template <class PartsAt>
__device__ void write_records(Layout layout, uint8_t* tile, PartsAt parts_in_tile) {
  const int row = lane_index();
  if (row >= kStripRows) return;
  uint8_t* address = tile + layout.code_bytes() + record_index(row) * layout.record_bytes();
  const auto in_row = [&](int col) { return parts_in_tile(row, col); };
  switch (layout.scaling) {
    case Scaling::half32: return write_record<Scaling::half32>(address, in_row);
    case Scaling::nested32: return write_record<Scaling::nested32>(address, in_row);
    case Scaling::odd16: return write_record<Scaling::odd16>(address, in_row);
    case Scaling::brain32: return write_record<Scaling::brain32>(address, in_row);
    case Scaling::micro16: return write_record<Scaling::micro16>(address, in_row);
    case Scaling::nested16: return write_record<Scaling::nested16>(address, in_row);
    case Scaling::minimum32: return write_record<Scaling::minimum32>(address, in_row);
    case Scaling::minimum16: return write_record<Scaling::minimum16>(address, in_row);
    case Scaling::brain64: return write_record<Scaling::brain64>(address, in_row);
    default: return write_record<Scaling::float32>(address, in_row);
  }
}

// The bits of each code from `lowest` up, `width` of them.
template <class PartsAt>
__device__ void write_plane(Layout layout, uint8_t* plane, int lowest, int width, PartsAt parts_in_tile) {
  const int lane = lane_index();
  for (int index = 0; index < width; ++index) {
    uint32_t word = 0;
    for (int place = 0; place < 32; place += width) {
      const int pair = (index * 16 + place % 16) / width;
      const int code = parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair) + place / 16).level;
      word |= ((code + layout.zero_code()) >> lowest & ((1U << width) - 1)) << place;
    }
    reinterpret_cast<uint32_t*>(plane)[lane * width + index] = word;
  }
}

// The planes of a CodebookTile.
template <class PartsAt>
__device__ void write_entries(Layout layout, uint8_t* tile, PartsAt parts_in_tile) {
  const int lane = lane_index();
  const int lanes_per_entry = layout.entry_width() / 2;
  uint32_t top = 0;
  uint32_t signs = 0;
  for (int pair = 0; pair < 16; ++pair) {
    const Parts first = parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair));
    if (lane % lanes_per_entry == 0) tile[lane / lanes_per_entry * 16 + pair] = first.entry;
    if (lanes_per_entry == 1) continue;
    const Parts second = parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair) + 1);
    top |= uint32_t(first.entry) >> 8 << (2 * pair + lane % 4 / lanes_per_entry);
    signs |= ((first.level < 0 ? 0x8000U : 0) | (second.level < 0 ? 0x80000000U : 0)) >> pair;
  }
  top |= __shfl_xor_sync(kAllLanes, top, 2);
  auto* words = reinterpret_cast<uint32_t*>(tile + layout.entry_bytes());
  if (layout.top_bytes() > 0 && lane % 4 == 0) words[lane / 4] = top;
  if (layout.sign_bytes() > 0) words[layout.top_bytes() / 4 + lane] = signs;
}

template <class PartsAt>
__device__ void write_floats(Layout layout, uint8_t* tile, PartsAt parts_in_tile) {
  const int lane = lane_index();
  for (int index = 0; index < 8; ++index) {
    const int pair = layout.scaling == Scaling::f32 ? index / 2 : index;
    const auto value = [&](int which) {
      return parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair) + which).unit;
    };
    reinterpret_cast<uint32_t*>(tile)[(index / 4 * kWarp + lane) * 4 + index % 4] =
        layout.scaling == Scaling::f32   ? __float_as_uint(value(index % 2))
        : layout.scaling == Scaling::f16 ? pack_f16(value(0), value(1))
                                         : pack_bf16(float2{value(0), value(1)});
  }
}

// A whole tile of Q4_0, whose codes need only to change places. Streamed weights are rearranged each time they arrive,
// and this spares them the general path's call for each value. `blocks` is the first row's pair of them.
__device__ void write_q4_0(const uint8_t* blocks, int64_t row_bytes, uint8_t* tile) {
  constexpr int kBlockBytes = 18;
  const int lane = lane_index();
  uint32_t words[4] = {};
#pragma unroll
  for (int pair = 0; pair < 16; ++pair) {
    const uint8_t* block = blocks + row_of_pair(lane, pair) * row_bytes + pair / 8 * kBlockBytes;
    const uint32_t both = short_at(block + 2 + col_of_pair(lane, pair % 4)) >> (pair / 4 % 2 * 4);
    words[pair / 4] |= ((both & 15) | (both >> 8 & 15) << 16) << (pair % 4 * 4);
  }
  reinterpret_cast<uint4*>(tile)[lane] = {words[0], words[1], words[2], words[3]};
  const int row = lane / 2;
  reinterpret_cast<uint16_t*>(tile + kWarp * sizeof(uint4))[record_index(row) * 2 + lane % 2] =
      short_at(blocks + row * row_bytes + lane % 2 * kBlockBytes);
}

__global__ void __launch_bounds__(kThreads) repack(const __grid_constant__ RepackArgs args) {
  take_turn();
  const StoredRows& in = args.in[blockIdx.y];
  const TiledMatrix& out = args.out[blockIdx.y];
  const Layout layout = out.layout;
  const int index = thread_in_grid() / kWarp;
  const int first_row = index / out.tiles_per_strip() * kStripRows;
  if (first_row >= out.rows) return;
  const int first_col = index % out.tiles_per_strip() * layout.tile_cols();
  const auto parts_in_tile = [&](int row, int col) { return parts_at(in, first_row + row, first_col + col); };

  uint8_t* tile = out.tiles + int64_t{index} * layout.tile_bytes();
  const bool is_whole = first_row + kStripRows <= out.rows && first_col + layout.tile_cols() <= out.cols;
  if (in.matrix.format.encoding == Encoding::q4_0 && is_whole) {
    const int64_t row_bytes = out.cols / 32 * in.block_bytes;
    return write_q4_0(in.matrix.data + first_row * row_bytes + first_col / 32 * in.block_bytes, row_bytes, tile);
  }
  if (layout.is_float()) return write_floats(layout, tile, parts_in_tile);
  if (layout.codebook != Codebook::none) {
    write_entries(layout, tile, parts_in_tile);
  } else {
    write_plane(layout, tile, 0, min(layout.bits, 4), parts_in_tile);
    write_plane(layout, tile + kWarp * sizeof(uint4), 4, layout.bits - 4, parts_in_tile);
  }
  write_records(layout, tile, parts_in_tile);
}

__global__ void __launch_bounds__(kThreads) decode(const __grid_constant__ DecodeArgs args) {
  take_turn();
  const int row = blockIdx.x;
  const int col = blockIdx.y * kThreads + threadIdx.x;
  if (col < args.out.cols) row_of(args.out, row)[col] = value_at(args.in, row, col) * args.scale;
}

}  // namespace

Kernel<RepackArgs> repack_kernel() { return {repack, kThreads}; }
Kernel<DecodeArgs> decode_kernel() { return {decode, kThreads}; }

}  // namespace gemlet::cuda
