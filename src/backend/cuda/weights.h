#pragma once

#include "backend/cuda/kernels/stored.h"
#include "backend/cuda/memory.h"
#include "backend/gpu/table_on_disk.h"
#include "base/thread_pool.h"

namespace gemlet::cuda {

// The shape that one matrix of a tensor takes on the card, placed at `tiles`.
TiledMatrix tiled(const StoredTensor& stored, uint8_t* tiles = nullptr);

// One expert's three matrices, which follow one another.
struct TiledExpert {
  TiledMatrix gate;
  TiledMatrix up;
  TiledMatrix down;

  uint64_t bytes() const { return gate.bytes() + up.bytes() + down.bytes(); }
};
TiledExpert tiled(const StoredExperts& stored, uint8_t* tiles = nullptr);

struct LoadedMatrix : Weight {
  LoadedMatrix(Gpu& gpu, const StoredTensor& stored);
  explicit LoadedMatrix(const TiledMatrix& in_other_memory);

  std::optional<DeviceBuffer> buffer;
  TiledMatrix matrix;
};

struct LoadedExperts : Weight {
  LoadedExperts(Gpu& gpu, const StoredExperts& stored);

  DeviceBuffer buffer;
  TiledExpert first;  // The others follow.
  int count;
};

// Scales and biases that lie apart from their codes are kept in host memory, so that a row takes one read.
struct LoadedTable : TableOnDisk {
  explicit LoadedTable(StoredTensor tensor);

  std::array<std::vector<uint8_t>, 3> held;  // By plane; empty for one that is read.
};

// Brings stored weights to the card, a piece at a time: threads read into pinned memory, unless the weights lie
// there already, and a kernel decodes.
class Uploader {
 public:
  static constexpr uint64_t kPieceBytes = Queue::kInboxBytes / 2;

  Uploader(Gpu& gpu, int threads) : gpu_(gpu), readers_(threads) {}

  void upload(const StoredTensor& stored, const TiledMatrix& to);
  void upload(const StoredExperts& stored, int expert, uint8_t* to);

  // Backend::lookup.
  void look_up(const LoadedTable& table, std::span<const int32_t> ids, float scale, Tensor out);

 private:
  // Copies the leading `cols` of `rows` rows to the card as they are stored. They are those of `ids`, if it has any.
  StoredRows send(const StoredTensor& stored, int rows, int cols, std::span<const int32_t> ids,
                  std::span<const std::vector<uint8_t>> held = {});

  Gpu& gpu_;
  ThreadPool readers_;
  Workspace arrived_{gpu_};
};

}  // namespace gemlet::cuda
