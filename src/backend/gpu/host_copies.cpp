#include "backend/gpu/host_copies.h"

#include "base/thread_pool.h"
#include "os/pages.h"

namespace gemlet {
namespace {

constexpr uint64_t kPlaneAlignment = 64;
constexpr uint64_t kMostReadBytes = 4 * kMiB;

struct PlaneRead {
  const File* file;
  uint64_t offset;
  std::span<uint8_t> out;
};

}  // namespace

uint64_t HostCopies::run_bytes(std::span<const StoredTensor> tensors) {
  uint64_t total = 0;
  for (const StoredTensor& tensor : tensors) {
    for (const auto& [extent, row_bytes] : tensor.planes()) total += round_up(row_bytes * tensor.rows, kPlaneAlignment);
  }
  return total;
}

uint64_t HostCopies::bytes(std::span<const StoredTensor> tensors) {
  return with_page_tables(round_up(run_bytes(tensors) * tensors.front().count + page_size(), kHugePageBytes));
}

std::vector<StoredTensor> HostCopies::copy(std::span<const StoredTensor> tensors) {
  const uint64_t stride = run_bytes(tensors);
  const uint64_t size = stride * tensors.front().count;
  // Huge pages are pinned in half the time. Kernels may read a little past the end.
  const auto pages = std::make_shared<Pages>(size + page_size(), /*huge=*/true);
  const auto file = std::make_shared<const File>(tensors.front().data.file, File::Memory(pages, pages->data()), size);

  std::vector<StoredTensor> copies(tensors.begin(), tensors.end());
  std::vector<PlaneRead> reads;
  uint64_t offset = 0;
  for (StoredTensor& tensor : copies) {
    const std::array extents{&tensor.data, &tensor.scales, &tensor.biases};
    for (size_t plane = 0; plane < extents.size(); ++plane) {
      Extent& extent = *extents[plane];
      const uint64_t plane_bytes = tensor.planes()[plane].row_bytes * tensor.rows;
      if (plane_bytes == 0) continue;
      for (int i = 0; i < tensor.count; ++i) {
        for (uint64_t done = 0; done < plane_bytes; done += kMostReadBytes) {
          const std::span out(pages->data() + stride * i + offset + done, std::min(kMostReadBytes, plane_bytes - done));
          reads.push_back({extent.file.get(), extent.offset + extent.expert_stride * i + done, out});
        }
      }
      extent = {file, offset, stride};
      offset += round_up(plane_bytes, kPlaneAlignment);
    }
  }
  ThreadPool(threads_).for_each(static_cast<int>(reads.size()),
                                [&](int i, int /*thread*/) { reads[i].file->read(reads[i].offset, reads[i].out); });
  pin(*file);
  return copies;
}

StoredExperts HostCopies::copy(const StoredExperts& experts) {
  const std::vector<StoredTensor> copies = copy(experts.stacks());
  return {copies[0], copies[1], copies[2]};
}

// A system that refuses, as WSL2 does past about a gigabyte, gets it all back, since the driver needs some too.
void HostCopies::pin(const File& copy) {
  if (is_refused_) return;
  is_refused_ = !pins_.emplace_back(gpu_.pin(copy));
  if (is_refused_) pins_.clear();
}

}  // namespace gemlet
