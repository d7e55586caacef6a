// Caches that fork, grow, fail and go back, against plain lists of what each should hold.
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "engine/bare_pool.h"

namespace gemlet {
namespace {

class KvWalk : public ::testing::TestWithParam<uint32_t> {
 protected:
  struct Held {
    KvCache cache;
    std::vector<uint32_t> values;  // One for each position, unlike any other.
  };

  int below(size_t bound) { return static_cast<int>(random() % bound); }

  static uint8_t* slot(const BlockTable& table, int position) {
    return table.block_of(position) + sizeof(uint32_t) * (position % kKvBlockTokens);
  }

  static void expect_what_is_seen(Held& held) {
    const Span span = held.cache.span(0);
    ASSERT_EQ(span.first_position, held.values.size());
    for (const KvKind kind : kKvKinds) {
      const int first = kind == kFullKv ? 0 : std::max(0, span.first_position - BarePool::kWindow + 1);
      for (int position = first; position < span.first_position; ++position) {
        ASSERT_EQ(load_unaligned<uint32_t>(slot(span.tables[kind], position)), held.values[position]) << position;
      }
    }
  }

  void step(Held& held) {
    const int rows = below(2) == 0 ? 1 + below(kMaxDecodeRows) : 1 + below(300);
    std::vector<BlockCopy> copies;
    const uint64_t before = bare.pool.used_bytes();
    const BlockCounts wanted = held.cache.blocks_wanted(bare.pool.layout(), rows);
    ASSERT_EQ(bare.pool.provide(wanted), 0);
    held.cache.extend(bare.pool, rows, copies);
    const uint64_t block_bytes = bare.pool.layout().block_bytes(kFullKv);
    EXPECT_EQ(bare.pool.used_bytes() - before, block_bytes * (wanted[kFullKv] + wanted[kSlidingKv]));
    for (const auto& [from, to, bytes] : copies) std::memcpy(to, from->data, bytes);
    expect_what_is_seen(held);

    const Span span = held.cache.span(rows);
    for (int position = span.first_position; position < span.first_position + rows; ++position) {
      held.values.push_back(++written);
      for (const BlockTable& table : span.tables) {
        if (position >= table.first_stored) std::memcpy(slot(table, position), &written, sizeof written);
      }
    }
    below(8) == 0 ? held.cache.abandon() : held.cache.advance(rows > kMaxDecodeRows ? rows : 1 + below(rows));
    held.values.resize(held.cache.length());
  }

  std::mt19937 random{GetParam()};
  uint32_t written = 0;
  BarePool bare{kGiB, 32};
};

TEST_P(KvWalk, EveryCacheHoldsWhatItWasGivenAndAllBlocksComeBack) {
  std::vector<Held> all(4);
  for (int move = 0; move < 150; ++move) {
    Held& held = all[below(all.size())];
    if (const int choice = below(8); choice == 0) {
      held = Held(all[below(all.size())]);
    } else if (choice == 1) {
      const int earliest = held.cache.earliest_length();
      held.cache.rewind(earliest + below(held.cache.length() - earliest + 1));
      held.values.resize(held.cache.length());
    } else {
      step(held);
    }
    for (Held& other : all) ASSERT_NO_FATAL_FAILURE(expect_what_is_seen(other)) << move;
  }
  all.clear();
  EXPECT_EQ(bare.pool.used_bytes(), 0);
  bare.pool.trim(kGiB);
  EXPECT_EQ(bare.ledger->figures().model, 0);
}

TEST_P(KvWalk, ACacheAloneNeverNeedsMoreThanThePlanAllows) {
  Held held;
  for (int move = 0; move < 40; ++move) {
    const int longest = held.cache.length() + 300;
    step(held);
    EXPECT_LE(held.cache.count_in(bare.pool.new_census())[kSlidingKv],
              bare.pool.layout().most_blocks(longest)[kSlidingKv]);
    bare.pool.trim(kGiB);
    EXPECT_LE(bare.pool.bytes(), bare.pool.slabs().bytes_for(bare.pool.layout().most_blocks(longest + 300)));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, KvWalk, ::testing::Range(0U, 6U));

}  // namespace
}  // namespace gemlet
