#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/memory_meter.h"
#include "gemlet/chat.h"
#include "gemlet/memory.h"
#include "gemlet/options.h"
#include "media/format.h"
#include "media/limits.h"
#include "os/file.h"
#include "os/process.h"

namespace gemlet::media {

// The first line of another program's message, less whatever a terminal might obey.
std::string printable(std::string message);

// The contents of a file that holds what `media` says it does. `media` must outlive this. Reading it takes memory of
// `account`.
class Source {
 public:
  explicit Source(const Media& media, StopCheck should_stop = {}, MemoryAccount account = {});

  const std::string& name() const { return name_; }  // For messages.
  const std::string& head() const { return head_; }  // The first 1,024 bytes, padded with zeros.
  uint64_t size() const { return file_ ? file_->size() : bytes_.size(); }
  const Format& format() const { return *format_; }
  int descriptor() const;  // For another process, which gets a copy if the caller gave the bytes.
  std::string_view bytes() const { return bytes_; }  // Those that the caller gave.
  const Media& media() const { return media_; }

  // Waits for memory to decode it with. That does not count towards kFileTime.
  Reservation reserve(uint64_t bytes) const;
  MemoryMeter meter() const { return {account_, "decoding " + name_, should_stop_}; }
  uint64_t room() const;  // The most that could be reserved beside what the request holds.

  // Runs work that is not the reading of this file, and so does not count towards kFileTime.
  void off_the_clock(const std::function<void()>& work) const;

  void check_stop() const;                                     // Throws if the caller says so, or after kFileTime.
  [[noreturn]] void refuse(std::string_view predicate) const;  // What to say after its name.
  [[noreturn]] void fail_damaged(std::string_view why) const;
  [[noreturn]] void fail_too_large(uint64_t tried_bytes) const;

 private:
  const Media& media_;
  std::string name_;
  StopCheck should_stop_;
  MemoryAccount account_;
  mutable std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kFileTime;
  std::optional<File> file_;
  mutable Reservation copy_memory_;
  mutable std::optional<NamelessFile> copy_;
  std::string head_;
  std::string_view bytes_;
  const Format* format_ = nullptr;
};

}  // namespace gemlet::media
