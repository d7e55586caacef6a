#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"
#include "gemlet/chat.h"
#include "gemlet/options.h"
#include "media/format.h"

namespace gemlet::media {

// Fills as much of a buffer as it can, and says how much: less than all only at the end.
using ByteStream = std::function<size_t(std::span<uint8_t>)>;

ByteStream stream_of(std::string_view bytes);

// The contents of a file that holds what `media` says it does. `media` must outlive this.
class Source {
 public:
  explicit Source(const Media& media, StopCheck should_stop = {});

  const std::string& name() const { return name_; }  // For messages.
  std::string_view bytes() const { return bytes_; }
  const Format& format() const { return *format_; }
  const std::optional<File>& file() const { return file_; }  // Unset if the caller gave the bytes.

  void check_stop() const;  // Throws a `cancelled` error.
  [[noreturn]] void fail_damaged(std::string_view cause) const;

 private:
  struct Unmap {
    size_t size;
    void operator()(char* address) const;
  };

  std::string name_;
  StopCheck should_stop_;
  std::optional<File> file_;
  std::unique_ptr<char, Unmap> mapping_;
  std::string_view bytes_;
  const Format* format_ = nullptr;
};

}  // namespace gemlet::media
