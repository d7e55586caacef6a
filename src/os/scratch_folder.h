#pragma once

#include <filesystem>
#include <string_view>

namespace gemlet {

// A new folder among the temporary files, which only its owner can open. It is deleted with its contents.
class ScratchFolder {
 public:
  explicit ScratchFolder(std::string_view name_prefix);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gemlet
