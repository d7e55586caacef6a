#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace gemlet::grammar {

// Measures how long the latest tokens have been going round in a circle. Each comes with the Matcher's debt after it,
// so a repeat that pays off something which the schema demands is no repeat.
class LoopDetector {
 public:
  static constexpr size_t kMaxPeriod = 256;
  static constexpr size_t kMinRounds = 8;

  void push(int32_t id, uint64_t debt) {
    const Entry entry{id, debt};
    length_ = 0;
    for (size_t period = 1; period <= std::min(count_, kMaxPeriod); ++period) {
      size_t& repeated = repeated_[period - 1];
      repeated = latest_[(count_ - period) % kMaxPeriod] == entry ? repeated + 1 : 0;
      if (repeated + period >= kMinRounds * period) length_ = std::max(length_, repeated + period);
    }
    latest_[count_++ % kMaxPeriod] = entry;
  }

  // In tokens; 0 unless a phrase has come kMinRounds times in a row.
  size_t length() const { return length_; }

 private:
  using Entry = std::pair<int32_t, uint64_t>;

  std::array<Entry, kMaxPeriod> latest_{};     // A ring.
  std::array<size_t, kMaxPeriod> repeated_{};  // By period: for how many tokens it has held.
  size_t count_ = 0;
  size_t length_ = 0;
};

}  // namespace gemlet::grammar
