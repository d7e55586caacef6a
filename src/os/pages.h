// Address space that costs nothing until it is touched, and files mapped into it.
#pragma once

#include <cstdint>

#include "os/file.h"

namespace gemlet {

uint64_t page_size();
constexpr uint64_t kHugePageBytes = 2 << 20;

// What a cgroup is charged for this much memory.
inline uint64_t with_page_tables(uint64_t bytes) { return bytes + bytes / page_size() * sizeof(void*); }

// Zeroed, page-aligned memory that the system commits on first touch.
class Pages {
 public:
  Pages() = default;
  // With `huge`, the system is asked to commit kHugePageBytes at a time.
  explicit Pages(uint64_t bytes, bool huge = false);
  Pages(Pages&& other) noexcept { swap(other); }
  Pages& operator=(Pages&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Pages();

  uint8_t* data() const { return data_; }
  uint64_t size() const { return size_; }

  // Gives the whole pages from `offset` on back to the system. Their contents are lost.
  void discard(uint64_t offset = 0);

 private:
  void swap(Pages& other) noexcept;

  uint8_t* data_ = nullptr;
  uint64_t size_ = 0;
  bool huge_ = false;
};

// Part of a file, mapped read-only and brought into memory. At least a page past its end can be read too, so that
// kernels need no special case for the last block.
//
// A long range is read into huge pages where the system allows, which spares a large model a page walk for each 4 KiB.
//
// A computed file is read into memory of the range's own, unless it is a copy. If any other shrinks, touching what is
// gone raises SIGBUS.
class MappedRange {
 public:
  MappedRange(const File& file, uint64_t offset, uint64_t bytes);

  const uint8_t* data() const { return data_; }

 private:
  Pages address_space_;
  File::Memory copy_;
  const uint8_t* data_;
};

}  // namespace gemlet
