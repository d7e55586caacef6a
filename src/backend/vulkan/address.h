#pragma once

#include <compare>
#include <cstdint>

namespace gemlet::vulkan {

// A place in the GPU's memory, laid out as shaders take it. The host cannot follow it, even where the two share their
// memory. The op interface has the same addresses as pointers, so each conversion must be spelled out.
class Address {
 public:
  Address() = default;
  explicit Address(uint64_t value) : value_(value) {}
  explicit Address(const void* operand) : value_(reinterpret_cast<uintptr_t>(operand)) {}

  uint8_t* as_operand() const { return reinterpret_cast<uint8_t*>(value_); }

  explicit operator bool() const { return value_ != 0; }
  bool is_multiple_of(uint64_t bytes) const { return value_ % bytes == 0; }

  Address operator+(uint64_t bytes) const { return Address(value_ + bytes); }
  uint64_t operator-(Address earlier) const { return value_ - earlier.value_; }
  auto operator<=>(const Address&) const = default;

 private:
  uint64_t value_ = 0;
};

}  // namespace gemlet::vulkan
