#include "backend/cuda/memory.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/kernels/rows.h"

namespace gemlet::cuda {

DeviceBuffer::DeviceBuffer(Gpu& gpu, uint64_t bytes) : CountedBuffer(gpu.memory, bytes), queue_(gpu.queue) {
  void* data = nullptr;
  check(cudaMalloc(&data, size()));
  data_ = static_cast<uint8_t*>(data);
}

DeviceBuffer::~DeviceBuffer() {
  queue_.settle();  // Launches that use the buffer may not even have started.
  cudaFree(data_);
}

void launch_copy(Queue& queue, void* destination, const uint8_t* source, uint64_t bytes) {
  queue.launch_warps(copy_kernel(), static_cast<int>(divide_up(bytes, 16 * kWarp)),
                     {static_cast<uint8_t*>(destination), source, bytes});
}

void write_to_card(Queue& queue, void* destination, const void* host, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += Queue::kInboxBytes) {
    const uint64_t piece = std::min(Queue::kInboxBytes, bytes - done);
    uint8_t* inbox = queue.inbox(piece);
    std::memcpy(inbox, static_cast<const uint8_t*>(host) + done, piece);
    launch_copy(queue, static_cast<uint8_t*>(destination) + done, inbox, piece);
  }
  queue.fence();
}

void read_from_card(Queue& queue, void* host, const void* source, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += Queue::kInboxBytes) {
    const uint64_t piece = std::min(Queue::kInboxBytes, bytes - done);
    uint8_t* inbox = queue.inbox(piece);
    launch_copy(queue, inbox, static_cast<const uint8_t*>(source) + done, piece);
    queue.synchronize();
    std::memcpy(static_cast<uint8_t*>(host) + done, inbox, piece);
  }
}

std::shared_ptr<void> pin_copy(Queue& queue, const File& copy) {
  void* address = const_cast<uint8_t*>(copy.memory().get());
  const unsigned flags = queue.card().imitates.no_pinning ? ~0U : cudaHostRegisterDefault;
  if (cudaHostRegister(address, copy.size(), flags) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return {address, [&queue, kept = copy.memory()](void* pinned) {
            queue.settle();  // Its launches wait for any layer that is on its way.
            cudaHostUnregister(pinned);
          }};
}

bool is_pinned(const File& copy) {
  if (!copy.memory()) return false;
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, copy.memory().get()));
  return attributes.type == cudaMemoryTypeHost;
}

void send_from_copy(const Card& card, uint8_t* destination, const Extent& source, uint64_t bytes, cudaStream_t stream) {
  const uint8_t* host = source.file->memory().get() + source.offset;
  for (int i = 0; i < card.imitates.link_slowness; ++i) {
    check(cudaMemcpyAsync(destination, host, bytes, cudaMemcpyHostToDevice, stream));
  }
}

void copy_aside(void* destination, const void* source, uint64_t bytes) {
  check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, cudaStreamPerThread));
  check(cudaStreamSynchronize(cudaStreamPerThread));
}

}  // namespace gemlet::cuda
