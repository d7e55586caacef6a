#include "backend/cuda/host_slots.h"

#include <algorithm>
#include <utility>

#include "backend/gpu/host_copies.h"
#include "gemlet/error.h"

namespace gemlet::cuda {
namespace {

// The link brings about so many experts while the card gets from one layer's experts to the next one's choices.
constexpr int kGuessesPerLayer = 2;

uint64_t largest_expert_bytes(std::span<const StoredExperts> layers) {
  uint64_t most = 0;
  for (const StoredExperts& layer : layers) most = std::max(most, tiled(layer).bytes());
  return most;
}

}  // namespace

HostSlots::HostSlots(Gpu& gpu, Uploader& uploader, std::vector<StoredExperts> layers, int count)
    : gpu_(gpu),
      uploader_(uploader),
      layers_(std::move(layers)),
      buffers_(gpu, largest_expert_bytes(layers_), count),
      slots_(count) {
  uint64_t sent_bytes = 0;
  for (const StoredExperts& layer : layers_) {
    const File& file = *layer.gate.data.file;
    is_pinned_ &= is_pinned(file);
    if (file.memory()) sent_bytes = std::max(sent_bytes, HostCopies::run_bytes(layer.stacks()));
  }
  for (int i = 0; i < kLanes && sent_bytes > 0; ++i) lanes_.emplace_back(gpu).reserve(sent_bytes);
  buffers_.take(0);
}

void HostSlots::discard(int first_slot) {
  for (const Lane& lane : lanes_) check(cudaStreamSynchronize(lane.stream()));
  buffers_.discard(first_slot);
}

void HostSlots::fill(int slot, int layer, int expert) {
  slots_[slot].layer = layer;
  slots_[slot].error = nullptr;
  try {
    buffers_.take(slot);
    if (layers_[layer].gate.data.file->memory()) return send(slot, layers_[layer], expert);
    uploader_.upload(layers_[layer], expert, address_of(slot));
  } catch (const Error&) {
    slots_[slot].error = std::current_exception();
  }
  protect_launches();
}

void HostSlots::send(int slot, const StoredExperts& copy, int expert) {
  is_filling_ = true;
  Lane& lane = lanes_[slot % kLanes];
  const std::vector<StoredRows> arrived =
      lane.send(std::array{copy.gate.expert(expert), copy.up.expert(expert), copy.down.expert(expert)});
  const auto [gate, up, down] = tiled(copy, address_of(slot));
  RepackArgs args{{arrived[0], arrived[1], arrived[2]}, {gate, up, down}};
  const Kernel<RepackArgs> kernel = repack_kernel();
  const int tiles = std::max({gate.tile_count(), up.tile_count(), down.tile_count()});
  void* pointer = &args;
  check(cudaStreamWaitEvent(lane.stream(), launched_.get()));
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel.function),
                         dim3(divide_up(tiles, kernel.threads / kWarp), 3), kernel.threads, &pointer, 0,
                         lane.stream()));
  check(cudaEventRecord(slots_[slot].filled.get(), lane.stream()));
}

// Making a guess costs a wait for the card, which is free only if the card has to wait for a fill anyway.
int HostSlots::room_for_guesses() const { return is_filling_ && is_pinned_ ? kGuessesPerLayer : 0; }

void HostSlots::wait(int slot) {
  if (slots_[slot].error) std::rethrow_exception(slots_[slot].error);
  check(cudaStreamWaitEvent(gpu_.queue.flush(), slots_[slot].filled.get()));
}

void HostSlots::protect_launches() {
  is_filling_ = false;
  check(cudaEventRecord(launched_.get(), gpu_.queue.flush()));
}

}  // namespace gemlet::cuda
