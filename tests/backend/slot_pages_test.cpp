#include "backend/cpu/slot_pages.h"

#include <gtest/gtest.h>

#include <cstring>

namespace gemlet::cpu {
namespace {

constexpr int kSlots = 100;

// Slots of a little over 3 MiB, which is no whole number of huge pages. Nothing is read from the file.
class SlotPagesTest : public testing::Test {
 protected:
  static StoredExperts layer() {
    const auto file = std::make_shared<File>(std::vector<File::Source>{}, 0, [](auto... /*unused*/) {});
    const StoredTensor matrix{.rows = 512, .cols = 512, .data = {file}};
    return {matrix, matrix, matrix};
  }

  const uint64_t slot_bytes = DiskSlots::slot_bytes(layer());
  SlotPages pages{std::vector{layer()}, kSlots};
};

TEST_F(SlotPagesTest, AllAllowedSlotsBecomeUsableAndKeepWhatTheyHold) {
  int usable = pages.usable_slots(kSlots);
  ASSERT_GT(usable, 16);
  ASSERT_LT(usable, kSlots);
  for (bool goes_on = true; goes_on;) {
    const std::span last(pages.take(usable - 1), slot_bytes);
    std::ranges::fill(last, 7);
    goes_on = pages.commit_more();
    EXPECT_EQ(std::memchr(last.data(), 0, last.size()), nullptr);
    const int before = std::exchange(usable, pages.usable_slots(kSlots));
    EXPECT_GE(usable, before);
  }
  EXPECT_EQ(usable, kSlots);
}

TEST_F(SlotPagesTest, DiscardedSlotsAreNotCommittedUntilTheyAreAllowedAgain) {
  pages.usable_slots(kSlots);
  while (pages.commit_more()) {
  }
  pages.discard(3);
  EXPECT_FALSE(pages.commit_more());
  EXPECT_EQ(pages.usable_slots(3), 3);
  EXPECT_FALSE(pages.commit_more());
  EXPECT_LT(pages.usable_slots(kSlots), kSlots);
}

}  // namespace
}  // namespace gemlet::cpu
