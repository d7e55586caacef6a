#include "backend/cuda/link.h"

#include "backend/gpu/host_copies.h"

namespace gemlet::cuda {
namespace {

uint64_t tile_room(const StoredTensor& stored) { return round_up(tiled(stored).bytes(), 256); }

uint64_t tile_room(std::span<const StoredTensor> stored) {
  uint64_t total = 0;
  for (const StoredTensor& matrix : stored) total += tile_room(matrix);
  return total;
}

}  // namespace

std::vector<StoredRows> Lane::send(std::span<const StoredTensor> copies) {
  const Extent& first = copies.front().data;
  const uint64_t bytes = HostCopies::run_bytes(copies);
  auto* arrived = arrived_.reserve<uint8_t>(bytes);
  send_from_copy(gpu_.queue.card(), arrived, first, bytes, stream());
  const auto place = [&](const Extent& plane) {
    return plane.file ? arrived + (plane.offset - first.offset) : nullptr;
  };
  std::vector<StoredRows> matrices;
  for (const StoredTensor& copy : copies) {
    matrices.push_back(stored_rows(copy.at(place(copy.data), place(copy.scales), place(copy.biases))));
  }
  return matrices;
}

uint64_t LayerStream::bytes(std::span<const StoredTensor> stored) {
  return kPaging.footprint(HostCopies::run_bytes(stored)) + kPaging.footprint(tile_room(stored));
}

std::vector<std::unique_ptr<Weight>> LayerStream::bring(std::span<const StoredTensor> copies) {
  gpu_.queue.flush();
  auto* tiles = tiles_.reserve<uint8_t>(tile_room(copies));
  check(cudaStreamWaitEvent(lane_.stream(), rearranged_.get()));
  const std::vector<StoredRows> arrived = lane_.send(copies);
  check(cudaEventRecord(sent_.get(), lane_.stream()));
  check(cudaStreamWaitEvent(gpu_.queue.flush(), sent_.get()));

  std::vector<std::unique_ptr<Weight>> weights;
  for (size_t i = 0; i < copies.size(); ++i) {
    const TiledMatrix matrix = tiled(copies[i], std::exchange(tiles, tiles + tile_room(copies[i])));
    gpu_.queue.launch_warps(repack_kernel(), matrix.tile_count(), {{arrived[i]}, {matrix}});
    weights.push_back(std::make_unique<LoadedMatrix>(matrix));
  }
  check(cudaEventRecord(rearranged_.get(), gpu_.queue.flush()));
  return weights;
}

}  // namespace gemlet::cuda
