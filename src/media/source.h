#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "gemlet/chat.h"
#include "gemlet/options.h"
#include "media/format.h"
#include "media/limits.h"
#include "os/file.h"

namespace gemlet::media {

// The first line of another program's message, less whatever a terminal might obey.
std::string printable(std::string message);

// The contents of a file that holds what `media` says it does. `media` must outlive this.
class Source {
 public:
  explicit Source(const Media& media, StopCheck should_stop = {});

  const std::string& name() const { return name_; }  // For messages.
  const std::string& head() const { return head_; }  // The first 1,024 bytes, padded with zeros.
  uint64_t size() const { return file_ ? file_->size() : bytes_.size(); }
  const Format& format() const { return *format_; }
  int descriptor() const;  // For another process, which gets a copy if the caller gave the bytes.
  uint64_t copied_bytes() const { return bytes_.size(); }

  void check_stop() const;                                     // Throws if the caller says so, or after kFileTime.
  [[noreturn]] void refuse(std::string_view predicate) const;  // What to say after its name.
  [[noreturn]] void fail_damaged(std::string_view why) const;

 private:
  std::string name_;
  StopCheck should_stop_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kFileTime;
  std::optional<File> file_;
  mutable std::unique_ptr<FILE, int (*)(FILE*)> copy_{nullptr, std::fclose};
  std::string head_;
  std::string_view bytes_;
  const Format* format_ = nullptr;
};

}  // namespace gemlet::media
