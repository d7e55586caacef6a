// How to tell that a file is no longer what it was.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "os/file.h"

namespace gemlet {

struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t modified = 0;  // In nanoseconds. Anyone can set this time,
  int64_t changed = 0;   // but not this one, which a new name or owner changes too.
};

// All zeros for a file that can no longer be reached, as when another machine has deleted it from a network drive.
FileStamp stamp_of(const File& file);

// Of whichever file has this path now, if any does.
std::optional<FileStamp> stamp_at(const std::filesystem::path& path);

// Hears of writes to open files, on Linux. Elsewhere it hears of none. Destroying one takes some 10 ms.
class WriteWatch {
 public:
  WriteWatch();
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;
  ~WriteWatch();

  // A write through a mapping is reported only when its file is closed.
  void add(const File& file) const;

  // Once true, it stays so.
  bool saw_a_write() const;

 private:
  int inotify_ = -1;
};

}  // namespace gemlet
