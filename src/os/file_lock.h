#pragma once

#include <filesystem>

namespace gemlet {

// An advisory lock on a whole file, of the kind that Python's filelock takes. It ends with this object or the process.
class FileLock {
 public:
  // Opens the file, and creates it if need be. Throws an `io` error.
  explicit FileLock(const std::filesystem::path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // False while another holds the lock. On a file system that has no locks, nobody ever does.
  [[nodiscard]] bool try_lock() const;

 private:
  int descriptor_;
};

}  // namespace gemlet
