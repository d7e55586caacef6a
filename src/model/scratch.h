#pragma once

#include <memory>
#include <stdexcept>

#include "backend/backend.h"
#include "base/numbers.h"

namespace gemlet {

// A stack of temporaries in one buffer, so that a step allocates nothing.
class Scratch {
 public:
  static constexpr uint64_t kAlignment = 256;

  Scratch(Backend& backend, uint64_t bytes) : backend_(backend), buffer_(backend.allocate(bytes)), capacity_(bytes) {}

  template <class T>
  T* array(uint64_t count) {
    const uint64_t offset = used_;
    used_ += round_up(count * sizeof(T), kAlignment);
    if (used_ > capacity_) throw std::logic_error("a step needs more scratch memory than was planned");
    if (!buffer_) buffer_ = backend_.allocate(capacity_);
    return reinterpret_cast<T*>(buffer_->data() + offset);
  }

  Tensor tensor(int rows, int cols) { return {array<float>(static_cast<uint64_t>(rows) * cols), rows, cols, cols}; }

  // Gives the memory back until it is next used.
  void discard() { buffer_.reset(); }

  // Empties the stack, and makes it hold at least so much from now on.
  void clear(uint64_t bytes) {
    used_ = 0;
    if (buffer_ && bytes <= capacity_) return;
    buffer_.reset();
    capacity_ = bytes;
  }

 private:
  friend class ScratchScope;

  Backend& backend_;
  std::unique_ptr<Buffer> buffer_;
  uint64_t capacity_;
  uint64_t used_ = 0;
};

// Frees whatever was taken from the stack during its life.
class ScratchScope {
 public:
  explicit ScratchScope(Scratch& scratch) : scratch_(scratch), used_(scratch.used_) {}
  ScratchScope(const ScratchScope&) = delete;
  ScratchScope& operator=(const ScratchScope&) = delete;
  ~ScratchScope() { scratch_.used_ = used_; }

 private:
  Scratch& scratch_;
  uint64_t used_;
};

}  // namespace gemlet
