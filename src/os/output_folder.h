#pragma once

#include <cstdint>
#include <filesystem>

namespace gemlet {

// A folder that is filled under a working name, and takes its real name only when it is whole.
class OutputFolder {
 public:
  // `destination` must be absent or an empty folder. What a killed process left under the working name is deleted.
  explicit OutputFolder(const std::filesystem::path& destination);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();  // Deletes the folder unless it was published.

  // Where to write.
  const std::filesystem::path& path() const { return working_; }

  // Throws unless the drive has this much free.
  void require_room(uint64_t bytes) const;

  // The files must have been flushed.
  void publish();

 private:
  [[noreturn]] void fail_to_write(int error) const;

  std::filesystem::path destination_;
  std::filesystem::path working_;
  int lock_ = -1;
  bool published_ = false;
};

}  // namespace gemlet
