#include "backend/vulkan/pipelines.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "backend/vulkan/shader_code.h"
#include "gemlet/error.h"
#include "os/output_file.h"

namespace gemlet::vulkan {

Pipelines::Pipelines(VkDevice device, std::filesystem::path file) : device_(device), file_(std::move(file)) {
  const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, kMostArgumentBytes};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &arguments};
  check(vk().CreatePipelineLayout(device_, &layout, nullptr, &layout_));

  std::ostringstream contents;
  contents << std::ifstream(file_, std::ios::binary).rdbuf();
  const std::string saved = std::move(contents).str();
  saved_bytes_ = saved.size();
  const VkPipelineCacheCreateInfo cache{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = saved.size(),
                                        .pInitialData = saved.data()};
  if (vk().CreatePipelineCache(device_, &cache, nullptr, &cache_) != VK_SUCCESS) cache_ = VK_NULL_HANDLE;
}

VkPipeline Pipelines::get(const Kernel& kernel) {
  std::unique_lock all(mutex_);
  Entry& entry = entries_[kernel];
  all.unlock();
  const std::lock_guard one(entry.mutex);
  if (!entry.pipeline) entry.pipeline = compile(kernel);
  return entry.pipeline;
}

VkPipeline Pipelines::compile(const Kernel& kernel) const {
  const std::span<const uint32_t> spirv = std::ranges::find(all_shaders(), kernel.shader, &ShaderCode::name)->spirv;
  Owned<VkShaderModule, &Api::DestroyShaderModule> shader;
  check(shader.create(device_, vk().CreateShaderModule,
                      VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                               .codeSize = spirv.size_bytes(),
                                               .pCode = spirv.data()}));
  constexpr uint32_t kConstants = std::tuple_size_v<decltype(kernel.constants)>;
  VkSpecializationMapEntry entries[kConstants];
  for (uint32_t i = 0; i < kConstants; ++i) entries[i] = {i, i * uint32_t{sizeof(int32_t)}, sizeof(int32_t)};
  const VkSpecializationInfo constants{kConstants, entries, sizeof kernel.constants, kernel.constants.data()};
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = shader.get(),
                                             .pName = "main",
                                             .pSpecializationInfo = &constants},
                                   .layout = layout_};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo lanes{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(kernel.lanes)};
  if (kernel.lanes > 0) {
    info.stage.pNext = &lanes;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk().CreateComputePipelines(device_, cache_, 1, &info, nullptr, &pipeline));
  return pipeline;
}

void Pipelines::save() {
  const std::lock_guard lock(mutex_);
  size_t bytes = 0;
  if (!cache_ || vk().GetPipelineCacheData(device_, cache_, &bytes, nullptr) != VK_SUCCESS || bytes <= saved_bytes_) {
    return;
  }
  std::string data(bytes, '\0');
  if (vk().GetPipelineCacheData(device_, cache_, &bytes, data.data()) != VK_SUCCESS) return;
  saved_bytes_ = bytes;
  try {
    OutputFile file(make_private_file(file_));
    file.append(std::string_view(data).substr(0, bytes));
    file.publish_as(file_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next start is slower, and no less right.
  }
}

}  // namespace gemlet::vulkan
