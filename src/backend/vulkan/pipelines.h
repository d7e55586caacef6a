#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <string_view>
#include <tuple>

#include "backend/vulkan/api.h"

namespace gemlet::vulkan {

// A shader of shaders/, and its specialisation constants.
struct Kernel {
  std::string_view shader;
  std::array<int32_t, 7> constants{};
  int lanes = 0;  // The size of its subgroups, if it needs one.

  bool operator<(const Kernel& other) const {
    return std::tie(shader, constants) < std::tie(other.shader, other.constants);
  }
};

// Has the driver compile each kernel when it is first needed, and keeps the results in a file. For any thread.
class Pipelines {
 public:
  static constexpr uint32_t kMostArgumentBytes = 128;  // All that every driver has to take as push constants.

  Pipelines(VkDevice device, std::filesystem::path file);

  VkPipelineLayout layout() const { return layout_; }
  VkPipeline get(const Kernel& kernel);

  // Writes the file if it would be different and can be written.
  void save();

 private:
  // A thread waits only for the kernel that it needs.
  struct Entry {
    std::mutex mutex;
    VkPipeline pipeline = VK_NULL_HANDLE;
  };

  VkPipeline compile(const Kernel& kernel) const;

  VkDevice device_;
  std::filesystem::path file_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  size_t saved_bytes_ = 0;
  std::mutex mutex_;
  std::map<Kernel, Entry> entries_;
};

}  // namespace gemlet::vulkan
