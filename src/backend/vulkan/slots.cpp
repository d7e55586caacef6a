#include "backend/vulkan/slots.h"

#include <algorithm>
#include <utility>

#include "gemlet/error.h"

namespace gemlet::vulkan {
namespace {

uint64_t expert_room(const Context& context, const StoredExperts& layer) {
  if (context.card().shares_memory()) return cpu::DiskSlots::slot_bytes(layer);
  return packed_bytes(layer.gate) + packed_bytes(layer.up) + packed_bytes(layer.down) + kOverreadBytes;
}

using Buffers = SlotBuffers<DeviceBuffer, Context>;

Buffers buffers_for(Context& context, std::span<const StoredExperts> layers, int count) {
  uint64_t most = 0;
  for (const StoredExperts& layer : layers) most = std::max(most, expert_room(context, layer));
  return {context, most, count};
}

class MappedSlotMemory : public cpu::SlotMemory {
 public:
  explicit MappedSlotMemory(Buffers buffers) : buffers_(std::move(buffers)) {}

  uint8_t* take(int slot) override { return buffers_.take(slot).mapped() + buffers_.offset_of(slot); }
  void discard(int first_slot) override { buffers_.discard(first_slot); }

  Address on_gpu(int slot, const uint8_t* mapped) const {
    const DeviceBuffer& buffer = buffers_.buffer_of(slot);
    return mapped ? buffer.address() + (mapped - buffer.mapped()) : Address();
  }

 private:
  Buffers buffers_;
};

class SharedSlots final : public cpu::DiskSlots, public SlottedMatrices {
 public:
  SharedSlots(Context& context, const std::vector<StoredExperts>& layers, int count)
      : DiskSlots(layers, count, std::make_unique<MappedSlotMemory>(buffers_for(context, layers, count))),
        queue_(context.queue),
        experts_(layers.front().gate.count) {}

  int experts() const override { return experts_; }
  void protect_commands() override { queue_.synchronize(); }

  cpu::ExpertMatrices in_slot(int slot) const override {
    cpu::ExpertMatrices expert = matrices(slot);
    for (Matrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
      for (const uint8_t** plane : {&matrix->data, &matrix->scales, &matrix->biases}) {
        *plane = static_cast<const MappedSlotMemory&>(memory()).on_gpu(slot, *plane).as_operand();
      }
    }
    return expert;
  }

 private:
  Queue& queue_;
  int experts_;
};

// A fill is one more command, so only the GPU ever waits for it.
class UploadedSlots final : public ExpertSlots, public SlottedMatrices {
 public:
  UploadedSlots(Context& context, Uploader& uploader, std::vector<StoredExperts> layers, int count)
      : uploader_(uploader),
        layers_(std::move(layers)),
        buffers_(buffers_for(context, layers_, count)),
        slots_(count) {}

  void fill(int slot, int layer, int expert) override {
    slots_[slot] = {};
    try {
      Address address = buffers_.take(slot).address() + buffers_.offset_of(slot);
      const auto upload = [&](const StoredTensor& stack) {
        return uploader_.upload(stack.expert(expert), std::exchange(address, address + packed_bytes(stack)));
      };
      slots_[slot].matrices = {upload(layers_[layer].gate), upload(layers_[layer].up), upload(layers_[layer].down)};
    } catch (const Error&) {
      slots_[slot].error = std::current_exception();
    }
  }

  bool ready(int /*slot*/) override { return true; }
  void wait(int slot) override {
    if (slots_[slot].error) std::rethrow_exception(slots_[slot].error);
  }
  void discard(int first_slot) override { buffers_.discard(first_slot); }

  int experts() const override { return layers_.front().gate.count; }
  cpu::ExpertMatrices in_slot(int slot) const override { return slots_[slot].matrices; }
  void protect_commands() override {}

 private:
  struct Slot {
    cpu::ExpertMatrices matrices;
    std::exception_ptr error;
  };

  Uploader& uploader_;
  std::vector<StoredExperts> layers_;
  Buffers buffers_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<ExpertSlots> make_slots(Context& context, Uploader& uploader, std::vector<StoredExperts> layers,
                                        int count) {
  if (context.card().shares_memory()) return std::make_unique<SharedSlots>(context, layers, count);
  return std::make_unique<UploadedSlots>(context, uploader, std::move(layers), count);
}

uint64_t slot_bytes(const Context& context, const StoredExperts& layer) {
  return slot_footprint(context.memory.paging, expert_room(context, layer));
}

}  // namespace gemlet::vulkan
