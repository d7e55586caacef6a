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

// Buffers of a few slots each, made when one of them is first filled.
class SlotBuffers : public cpu::SlotMemory {
 public:
  SlotBuffers(Context& context, std::span<const StoredExperts> layers, int count)
      : context_(context), count_(count), buffers_(divide_up(count, kSlotsPerBuffer)) {
    for (const StoredExperts& layer : layers) slot_bytes_ = std::max(slot_bytes_, expert_room(context, layer));
  }

  uint8_t* take(int slot) override { return allocate(slot).mapped() + offset_of(slot); }
  uint8_t* take_on_gpu(int slot) { return allocate(slot).data() + offset_of(slot); }

  void discard(int first_slot) override {
    for (size_t i = divide_up(first_slot, kSlotsPerBuffer); i < buffers_.size(); ++i) buffers_[i].reset();
  }

  const uint8_t* on_gpu(int slot, const uint8_t* mapped) const {
    const DeviceBuffer& buffer = *buffers_[slot / kSlotsPerBuffer];
    return mapped ? buffer.data() + (mapped - buffer.mapped()) : nullptr;
  }

 private:
  uint64_t offset_of(int slot) const { return slot % kSlotsPerBuffer * slot_bytes_; }

  DeviceBuffer& allocate(int slot) {
    std::unique_ptr<DeviceBuffer>& buffer = buffers_[slot / kSlotsPerBuffer];
    const int slots = std::min(count_ - round_down(slot, kSlotsPerBuffer), kSlotsPerBuffer);
    if (!buffer) buffer = std::make_unique<DeviceBuffer>(context_, slot_bytes_ * slots);
    return *buffer;
  }

  Context& context_;
  int count_;
  uint64_t slot_bytes_ = 0;
  std::vector<std::unique_ptr<DeviceBuffer>> buffers_;
};

class SharedSlots final : public cpu::DiskSlots, public SlottedMatrices {
 public:
  SharedSlots(Context& context, const std::vector<StoredExperts>& layers, int count)
      : DiskSlots(layers, count, std::make_unique<SlotBuffers>(context, layers, count)),
        queue_(context.queue),
        experts_(layers.front().gate.count) {}

  int experts() const override { return experts_; }
  void protect_commands() override { queue_.synchronize(); }

  cpu::ExpertMatrices in_slot(int slot) const override {
    cpu::ExpertMatrices expert = matrices(slot);
    for (Matrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
      for (const uint8_t** plane : {&matrix->data, &matrix->scales, &matrix->biases}) {
        *plane = static_cast<const SlotBuffers&>(memory()).on_gpu(slot, *plane);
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
      : uploader_(uploader), layers_(std::move(layers)), buffers_(context, layers_, count), slots_(count) {}

  void fill(int slot, int layer, int expert) override {
    slots_[slot] = {};
    try {
      uint8_t* address = buffers_.take_on_gpu(slot);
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
  SlotBuffers buffers_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<ExpertSlots> make_slots(Context& context, Uploader& uploader, std::vector<StoredExperts> layers,
                                        int count) {
  if (context.card().shares_memory()) return std::make_unique<SharedSlots>(context, layers, count);
  return std::make_unique<UploadedSlots>(context, uploader, std::move(layers), count);
}

uint64_t slot_bytes(const Context& context, const StoredExperts& layer) {
  return divide_up(context.footprint(kSlotsPerBuffer * expert_room(context, layer)), kSlotsPerBuffer);
}

}  // namespace gemlet::vulkan
