#pragma once

#include "backend/cpu/disk_slots.h"
#include "backend/gpu/slot_buffers.h"
#include "backend/vulkan/weights.h"

namespace gemlet::vulkan {

// What a mixture needs of this back end's ExpertSlots.
class SlottedMatrices {
 public:
  virtual int experts() const = 0;
  virtual cpu::ExpertMatrices in_slot(int slot) const = 0;  // With the GPU's addresses.

  // After this, a fill does not disturb the commands so far.
  virtual void protect_commands() = 0;

 protected:
  ~SlottedMatrices() = default;
};

// Where the GPU shares the host's memory, the drive reads straight into the slots, as it does for the CPU. Otherwise an
// expert is read through the page cache and sent to the card.
std::unique_ptr<ExpertSlots> make_slots(Context& context, Uploader& uploader, std::vector<StoredExperts> layers,
                                        int count);
uint64_t slot_bytes(const Context& context, const StoredExperts& layer);

}  // namespace gemlet::vulkan
