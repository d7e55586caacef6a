#include "backend/vulkan/api.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "base/fail.h"
#include "os/shared_library.h"

namespace gemlet::vulkan {
namespace {

#ifdef __APPLE__
constexpr const char* kLoaders[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib"};
constexpr std::string_view kHowToInstall = "run `brew install molten-vk vulkan-loader`";
#else
constexpr const char* kLoaders[] = {"libvulkan.so.1"};
constexpr std::string_view kHowToInstall = "install the GPU's Vulkan driver, such as mesa-vulkan-drivers";
#endif

std::atomic<bool> is_device_lost = false;

PFN_vkGetInstanceProcAddr open_loader() {
  std::string cause;
  for (const char* loader : kLoaders) {
    void* function = find_in_library(loader, "vkGetInstanceProcAddr", cause);
    if (function != nullptr) return reinterpret_cast<PFN_vkGetInstanceProcAddr>(function);
  }
  fail(ErrorKind::device, "there is no Vulkan driver ({}); {}", cause, kHowToInstall);
}

Api open_api() {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  const auto extensions = list_of<VkExtensionProperties>(reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
                                                             find(nullptr, "vkEnumerateInstanceExtensionProperties")),
                                                         nullptr);

  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "gemlet", .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  const char* portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;  // MoltenVK is listed only with this.
  if (has_extension(extensions, portability)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail(ErrorKind::device, "there is no Vulkan driver; {}", kHowToInstall);
  check(result);
  const Api api{find, instance};
  if (api.GetBufferDeviceAddress == nullptr) fail(ErrorKind::device, "the Vulkan loader is older than 1.2; update it");
  return api;
}

}  // namespace

void check(VkResult result) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::memory, "the Vulkan driver ran out of memory; close other programs, or lower --memory");
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(ErrorKind::memory, "the GPU ran out of memory; close other programs that use it, or use --device cpu");
    case VK_ERROR_DEVICE_LOST:
      is_device_lost = true;
      fail(
          ErrorKind::device,
          "the GPU was lost, as happens when its driver resets it; start gemlet again, with --device cpu if it recurs");
    default:
      fail(ErrorKind::device, "the Vulkan driver failed with error {}; update it, or use --device cpu",
           static_cast<int>(result));
  }
}

bool has_lost_device() { return is_device_lost; }

const Api& vk() {
  static const Api api = open_api();
  return api;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, const char* name) {
  return std::ranges::any_of(
      extensions, [name](const VkExtensionProperties& one) { return std::string_view(name) == one.extensionName; });
}

}  // namespace gemlet::vulkan
