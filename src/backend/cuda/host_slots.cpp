#include "backend/cuda/host_slots.h"

#include <algorithm>
#include <utility>

#include "gemlet/error.h"

namespace gemlet::cuda {
namespace {

// The link brings about so many experts while the card gets from one layer's experts to the next one's choices.
constexpr int kGuessesPerLayer = 2;

uint64_t largest_expert(std::span<const StoredExperts> layers) {
  uint64_t largest = 0;
  for (const StoredExperts& layer : layers) largest = std::max(largest, tiled(layer).bytes());
  return largest;
}

}  // namespace

HostSlots::HostSlots(Gpu& gpu, Uploader& uploader, std::vector<StoredExperts> layers, int count, uint64_t host_bytes)
    : gpu_(gpu),
      uploader_(uploader),
      layers_(std::move(layers)),
      slot_bytes_(largest_expert(layers_)),
      buffers_(divide_up(count, kSlotsPerBuffer)),
      slots_(count) {
  allocate(0);
  for (const StoredExperts& layer : layers_) {
    const uint64_t bytes = tiled(layer).bytes() * layer.gate.count;
    if (bytes > host_bytes) break;
    host_bytes -= bytes;
    pinned_.push_back(pin(layer));
  }
  gpu_.queue.synchronize();
}

// The card does the rearranging, in the first slot.
HostSlots::PinnedLayer HostSlots::pin(const StoredExperts& layer) {
  const uint64_t bytes = tiled(layer).bytes();
  PinnedLayer pinned{Pages(bytes * layer.gate.count, /*huge=*/true)};
  check_pinning(cudaHostRegister(pinned.pages.data(), pinned.pages.size(), cudaHostRegisterDefault),
                pinned.pages.size());
  pinned.registration.reset(pinned.pages.data());
  for (int expert = 0; expert < layer.gate.count; ++expert) {
    uploader_.upload(layer, expert, address_of(0));
    check(cudaMemcpyAsync(pinned.pages.data() + expert * bytes, address_of(0), bytes, cudaMemcpyDeviceToHost,
                          gpu_.queue.flush()));
  }
  return pinned;
}

void HostSlots::allocate(int slot) {
  std::unique_ptr<DeviceBuffer>& buffer = buffers_[slot / kSlotsPerBuffer];
  const int left = static_cast<int>(slots_.size()) - round_down(slot, kSlotsPerBuffer);
  if (!buffer) buffer = std::make_unique<DeviceBuffer>(gpu_, slot_bytes_ * std::min(left, kSlotsPerBuffer));
}

void HostSlots::discard(int first_slot) {
  check(cudaStreamSynchronize(copies_.get()));
  for (size_t i = divide_up(first_slot, kSlotsPerBuffer); i < buffers_.size(); ++i) buffers_[i].reset();
}

void HostSlots::fill(int slot, int layer, int expert) {
  slots_[slot].layer = layer;
  slots_[slot].error = nullptr;
  try {
    allocate(slot);
    if (layer < std::ssize(pinned_)) {
      const uint64_t bytes = bytes_of(layer);
      is_filling_ = true;
      check(cudaMemcpyAsync(address_of(slot), pinned_[layer].pages.data() + expert * bytes, bytes,
                            cudaMemcpyHostToDevice, copies_.get()));
      return check(cudaEventRecord(slots_[slot].filled.get(), copies_.get()));
    }
    uploader_.upload(layers_[layer], expert, address_of(slot));
  } catch (const Error&) {
    slots_[slot].error = std::current_exception();
  }
  protect_launches();
}

// Making a guess costs a wait for the card, which is free only if the card has to wait for a fill anyway.
int HostSlots::room_for_guesses() const {
  return is_filling_ && pinned_.size() == layers_.size() ? kGuessesPerLayer : 0;
}

void HostSlots::wait(int slot) {
  if (slots_[slot].error) std::rethrow_exception(slots_[slot].error);
  check(cudaStreamWaitEvent(gpu_.queue.flush(), slots_[slot].filled.get()));
}

void HostSlots::protect_launches() {
  is_filling_ = false;
  check(cudaEventRecord(launched_.get(), gpu_.queue.flush()));
  check(cudaStreamWaitEvent(copies_.get(), launched_.get()));
}

}  // namespace gemlet::cuda
