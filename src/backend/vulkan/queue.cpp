#include "backend/vulkan/queue.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

#include "base/stopwatch.h"
#include "gemlet/error.h"

namespace gemlet::vulkan {
namespace {

// An idle GPU gets a short batch to begin on, and then ever longer ones.
constexpr uint64_t kFirstBatchCommands = 16;
constexpr uint64_t kBatchCommands = 192;
constexpr double kPollSeconds = 0.02;
constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

Queue::Queue(Gpu& gpu, uint64_t staging_bytes)
    : gpu_(gpu), staging_bytes_(staging_bytes), staging_(gpu, kBatches * staging_bytes, Allocation::Use::staging) {
  check(pool_.create(gpu.device(), vk().CreateCommandPool,
                     VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                             .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                             .queueFamilyIndex = gpu.card().queue_family}));
  const VkCommandBufferAllocateInfo one{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.get(), .commandBufferCount = 1};
  for (Batch& batch : batches_) {
    check(vk().AllocateCommandBuffers(gpu.device(), &one, &batch.commands));
    check(batch.fence.create(gpu.device(), vk().CreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}));
  }
}

template <class Work>
void Queue::remember_failure(const Work& work) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    work();
  } catch (const Error&) {
    failure_ = std::current_exception();
    throw;
  }
}

uint64_t Queue::begin_command(double flops, uint64_t staged_bytes) {
  record_held();
  assert(staged_bytes <= staging_bytes_);
  const uint64_t submitted = command_count_ - idle_at_ - contents_.commands;
  if (contents_.commands >= std::min(kFirstBatchCommands + 2 * submitted, kBatchCommands) ||
      contents_.flops + flops > batch_flops() || contents_.staged_bytes + staged_bytes > staging_bytes_) {
    flush();
  }
  remember_failure([&] {
    if (contents_.commands > 0) return;
    await(batches_[current_]);
    const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                        .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    check(vk().BeginCommandBuffer(batches_[current_].commands, &info));
  });
  if (!std::exchange(overlaps_, false)) record_barrier(kStages, kReads | kWrites);
  const uint64_t offset = current_ * staging_bytes_ + contents_.staged_bytes;
  contents_ = {contents_.commands + 1, contents_.flops + flops, contents_.staged_bytes + round_up(staged_bytes, 64)};
  ++command_count_;
  return offset;
}

void Queue::record_held() {
  if (held_) remember_failure(std::exchange(held_, nullptr));
}

void Queue::record_barrier(VkPipelineStageFlags stages, VkAccessFlags accesses) const {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  vk().CmdPipelineBarrier(batches_[current_].commands, kStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void Queue::record_copy(Gpu::Place to, Gpu::Place from, uint64_t bytes) const {
  const VkBufferCopy region{from.offset, to.offset, bytes};
  vk().CmdCopyBuffer(batches_[current_].commands, from.buffer, to.buffer, 1, &region);
}

void Queue::dispatch_bytes(const Kernel& kernel, Groups groups, std::span<const std::byte> args, double flops) {
  assert(std::max({groups.x, groups.y, groups.z}) <= kMostGroups);
  const bool overlaps = std::exchange(overlaps_, false);  // Compiling may throw.
  VkPipeline pipeline = gpu_.pipelines().get(kernel);
  overlaps_ = overlaps;
  begin_command(flops);
  VkCommandBuffer commands = batches_[current_].commands;
  vk().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vk().CmdPushConstants(commands, gpu_.pipelines().layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        static_cast<uint32_t>(args.size()), args.data());
  vk().CmdDispatch(commands, groups.x, groups.y, groups.z);
}

std::span<uint8_t> Queue::stage(Address destination, uint64_t bytes) {
  const uint64_t offset = begin_command(0, bytes);
  record_copy(gpu_.locate(destination), {staging_.buffer(), offset}, bytes);
  return {staging_.mapped() + offset, bytes};
}

void Queue::write(Address destination, const void* host, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += staging_bytes_) {
    const std::span piece = stage(destination + done, std::min(staging_bytes_, bytes - done));
    std::memcpy(piece.data(), static_cast<const uint8_t*>(host) + done, piece.size());
  }
}

void Queue::read(void* host, Address source, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += staging_bytes_) {
    const uint64_t piece = std::min(staging_bytes_, bytes - done);
    const uint64_t offset = begin_command(0, piece);
    record_copy({staging_.buffer(), offset}, gpu_.locate(source + done), piece);
    record_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    synchronize();
    std::memcpy(static_cast<uint8_t*>(host) + done, staging_.mapped() + offset, piece);
  }
}

void Queue::copy(Address destination, Address source, uint64_t bytes) {
  if (bytes == 0) return;
  begin_command();
  record_copy(gpu_.locate(destination), gpu_.locate(source), bytes);
}

void Queue::flush() {
  record_held();
  remember_failure([&] {
    if (contents_.commands == 0) return;
    Batch& batch = batches_[current_];
    check(vk().EndCommandBuffer(batch.commands));
    gpu_.submit(batch.commands, batch.fence.get());
    batch.is_running = true;
    contents_ = {};
    current_ = (current_ + 1) % kBatches;
  });
}

void Queue::await(Batch& batch) {
  if (!std::exchange(batch.is_running, false)) return;
  check(vk().WaitForFences(gpu_.device(), 1, &batch.fence.get(), VK_TRUE, UINT64_MAX));
  check(vk().ResetFences(gpu_.device(), 1, &batch.fence.get()));
}

// To wake a thread takes up to 0.2 ms, which is 8% of a small model's step. A GPU that shares the host's memory also
// shares its power, so it is not polled.
void Queue::poll(const Batch& batch) const {
  const Stopwatch stopwatch;
  while (batch.is_running && stopwatch.seconds() < kPollSeconds &&
         vk().WaitForFences(gpu_.device(), 1, &batch.fence.get(), VK_TRUE, 0) == VK_TIMEOUT) {
  }
}

void Queue::synchronize() {
  flush();
  if (!gpu_.card().shares_memory()) poll(batches_[(current_ + kBatches - 1) % kBatches]);
  remember_failure([&] {
    for (Batch& batch : batches_) await(batch);
  });
  idle_at_ = command_count_;
}

void Queue::drain() {
  try {
    synchronize();
  } catch (const Error&) {
    // Earlier batches may still be using what the caller is about to free.
    for (Batch& batch : batches_) {
      if (std::exchange(batch.is_running, false)) {
        vk().WaitForFences(gpu_.device(), 1, &batch.fence.get(), VK_TRUE, UINT64_MAX);
      }
    }
  }
}

}  // namespace gemlet::vulkan
