#include "backend/cuda/weights.h"

#include <algorithm>

namespace gemlet::cuda {
namespace {

// The layout that holds a format's values exactly, if a kernel existed for every width of code.
Layout natural_layout(const WeightFormat& format) {
  switch (format.encoding) {
    case Encoding::f32: return {Scaling::f32, 32};
    case Encoding::f16: return {Scaling::f16, 16};
    case Encoding::bf16: return {Scaling::bf16, 16};
    case Encoding::q4_0: return {Scaling::half32, 4};
    case Encoding::q5_0: return {Scaling::half32, 5};
    case Encoding::q8_0: return {Scaling::half32, 8};
    case Encoding::tq2_0: return {Scaling::half32, 2};
    case Encoding::q4_1: return {Scaling::float32, 4};
    case Encoding::q5_1: return {Scaling::float32, 5};
    case Encoding::q2_k: return {Scaling::minimum16, 2};
    case Encoding::q3_k: return {Scaling::nested16, 3};
    case Encoding::q4_k: return {Scaling::minimum32, 4};
    case Encoding::q5_k: return {Scaling::minimum32, 5};
    case Encoding::q6_k: return {Scaling::nested16, 6};
    case Encoding::iq4_nl: return {Scaling::half32, 8, Codebook::iq4};
    case Encoding::iq4_xs: return {Scaling::nested32, 8, Codebook::iq4};
    case Encoding::mxfp4: return {Scaling::brain32, 8, Codebook::fp4};
    case Encoding::nvfp4: return {Scaling::micro16, 8, Codebook::fp4};
    case Encoding::iq3_xxs: return {Scaling::nested32, 8, Codebook::iq3_xxs};
    case Encoding::iq3_s: return {Scaling::nested32, 9, Codebook::iq3_s};
    case Encoding::iq2_xxs: return {Scaling::nested32, 8, Codebook::iq2_xxs};
    case Encoding::iq2_xs: return {Scaling::odd16, 9, Codebook::iq2_xs};
    case Encoding::iq2_s: return {Scaling::odd16, 10, Codebook::iq2_s};
    case Encoding::affine: break;
  }
  return {format.scale_type == Encoding::bf16 && format.group >= 64 ? Scaling::brain64 : Scaling::float32, format.bits};
}

Layout layout_of(const WeightFormat& format) {
  const Layout natural = natural_layout(format);
  return *std::ranges::find_if(kLayouts, [&](Layout layout) {
    return layout.scaling == natural.scaling && layout.codebook == natural.codebook && layout.bits >= natural.bits;
  });
}

// How many rows of `cols` fit a piece, with room to align its planes.
int rows_per_piece(const WeightFormat& format, int cols) {
  return static_cast<int>((Uploader::kPieceBytes - kKiB) / (format.row_bytes(cols) + 2 * format.scale_row_bytes(cols)));
}

}  // namespace

TiledMatrix tiled(const StoredTensor& stored, uint8_t* tiles) {
  return {tiles, layout_of(stored.format), stored.rows, stored.cols};
}

TiledExpert tiled(const StoredExperts& stored, uint8_t* tiles) {
  const auto after = [](const TiledMatrix& matrix) { return matrix.tiles ? matrix.tiles + matrix.bytes() : nullptr; };
  const TiledMatrix gate = tiled(stored.gate, tiles);
  const TiledMatrix up = tiled(stored.up, after(gate));
  return {gate, up, tiled(stored.down, after(up))};
}

LoadedMatrix::LoadedMatrix(Gpu& gpu, const StoredTensor& stored) : LoadedMatrix(tiled(stored)) {
  matrix.tiles = buffer.emplace(gpu, matrix.bytes()).data();
}

LoadedMatrix::LoadedMatrix(const TiledMatrix& in_other_memory) : matrix(in_other_memory) {
  rows = matrix.rows;
  cols = matrix.cols;
}

LoadedExperts::LoadedExperts(Gpu& gpu, const StoredExperts& stored)
    : buffer(gpu, tiled(stored).bytes() * stored.gate.count),
      first(tiled(stored, buffer.data())),
      count(stored.gate.count) {
  rows = stored.down.rows;
  cols = stored.gate.cols;
}

LoadedTable::LoadedTable(StoredTensor tensor) : TableOnDisk(std::move(tensor)) {
  for (size_t i = 1; i < held.size(); ++i) {
    const StoredTensor::Plane plane = stored.planes()[i];
    held[i].resize(plane.row_bytes * rows);
    if (!held[i].empty()) plane.extent.file->read(plane.extent.offset, held[i]);
  }
}

void Uploader::upload(const StoredTensor& stored, const TiledMatrix& to) {
  const int piece_rows = round_down(rows_per_piece(stored.format, stored.cols), kStripRows);
  for (int first = 0; first < stored.rows; first += piece_rows) {
    const TiledMatrix piece = to.slice(first, std::min(piece_rows, stored.rows - first));
    const StoredRows arrived = send(stored.slice_rows(first, piece.rows), piece.rows, stored.cols, {});
    gpu_.queue.launch_warps(repack_kernel(), piece.tile_count(), {{arrived}, {piece}});
    gpu_.queue.flush();
  }
}

void Uploader::upload(const StoredExperts& stored, int expert, uint8_t* to) {
  const TiledExpert place = tiled(stored, to);
  upload(stored.gate.expert(expert), place.gate);
  upload(stored.up.expert(expert), place.up);
  upload(stored.down.expert(expert), place.down);
}

void Uploader::look_up(const LoadedTable& table, std::span<const int32_t> ids, float scale, Tensor out) {
  const int cols = round_up(out.cols, table.stored.format.block_values());
  const int piece_rows = rows_per_piece(table.stored.format, cols);
  const Kernel<DecodeArgs> kernel = decode_kernel();
  for (int first = 0; first < out.rows; first += piece_rows) {
    const int rows = std::min(piece_rows, out.rows - first);
    const StoredRows arrived = send(table.stored, rows, cols, ids.subspan(first, rows), table.held);
    gpu_.queue.launch(kernel, dim3(rows, divide_up(out.cols, kernel.threads)),
                      {arrived, out.slice({first, rows}), scale});
  }
}

StoredRows Uploader::send(const StoredTensor& stored, int rows, int cols, std::span<const int32_t> ids,
                          std::span<const std::vector<uint8_t>> held) {
  const WeightFormat& format = stored.format;
  const std::array row_bytes = {format.row_bytes(cols), format.scale_row_bytes(cols), format.scale_row_bytes(cols)};
  std::array<uint64_t, 4> starts = {};
  for (size_t i = 0; i < row_bytes.size(); ++i) starts[i + 1] = round_up(starts[i] + row_bytes[i] * rows, 16);
  auto* arrived = arrived_.reserve<uint8_t>(kPieceBytes);
  const StoredRows sent =
      stored_rows({format, rows, cols, arrived, arrived + starts[1], arrived + starts[2], stored.global_scale()});
  if (ids.empty() && is_pinned(*stored.data.file)) {
    for (size_t i = 0; const auto& [extent, stored_row_bytes] : stored.planes()) {
      uint8_t* to = arrived + starts[i++];
      if (stored_row_bytes > 0)
        send_from_copy(gpu_.queue.card(), to, extent, stored_row_bytes * rows, gpu_.queue.flush());
    }
    return sent;
  }

  uint8_t* inbox = gpu_.queue.inbox(starts.back());
  const int task_rows = ids.empty() ? static_cast<int>(divide_up(128 * kKiB, row_bytes[0])) : 1;
  readers_.for_each(divide_up(rows, task_rows), [&](int task, int /*thread*/) {
    const int first = task * task_rows;
    for (size_t i = 0; const auto& [extent, stored_row_bytes] : stored.planes()) {
      const std::span to(inbox + starts[i] + first * row_bytes[i], std::min(task_rows, rows - first) * row_bytes[i]);
      const uint64_t offset = (ids.empty() ? first : ids[first]) * stored_row_bytes;
      if (i < held.size() && !held[i].empty()) {
        std::copy_n(&held[i][offset], to.size(), to.begin());
      } else if (!to.empty()) {
        extent.file->read(extent.offset + offset, to);
      }
      ++i;
    }
  });

  launch_copy(gpu_.queue, arrived, inbox, starts.back());
  return sent;
}

}  // namespace gemlet::cuda
