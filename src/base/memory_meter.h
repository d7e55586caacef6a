#pragma once

#include <cstdint>
#include <string>

#include "gemlet/memory.h"

namespace gemlet {

// Counts the bytes of something that grows in many small steps, and keeps a Reservation a little ahead of them, so that
// few of the steps go to the ledger. Counting more may wait, and throws as Reservation::resize does. For one thread.
class MemoryMeter {
 public:
  // Bytes that are counted for as long as it lives.
  class Part {
   public:
    explicit Part(MemoryMeter* meter, uint64_t bytes = 0) : meter_(meter) { set(bytes); }  // Null counts nothing.
    Part(const Part&) = delete;
    Part& operator=(const Part&) = delete;
    ~Part() { set(0); }  // NOLINT(bugprone-exception-escape): only growing is refused.

    void set(uint64_t bytes);
    void add(uint64_t bytes) { set(bytes_ + bytes); }
    void keep() { bytes_ = 0; }  // What it has counted so far stays in the meter.

   private:
    MemoryMeter* meter_;
    uint64_t bytes_ = 0;
  };

  MemoryMeter() = default;  // Of no ledger.
  MemoryMeter(const MemoryAccount& account, std::string purpose, StopCheck should_stop = {});

  uint64_t bytes() const { return bytes_; }
  void set(uint64_t bytes);
  void add(uint64_t bytes) { set(bytes_ + bytes); }

  // Exactly what has been counted. The meter is then of no ledger.
  Reservation finish();

 private:
  MemoryAccount account_;
  Reservation reservation_;
  StopCheck should_stop_;
  uint64_t bytes_ = 0;
};

}  // namespace gemlet
