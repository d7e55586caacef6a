#include "media/onnx_api.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "base/fail.h"
#include "os/shared_library.h"

namespace gemlet::media::ort {
namespace {

constexpr uint32_t kApiVersion = 1;  // It already had everything that is used here.
constexpr int kGetErrorMessage = 2;
constexpr int kReleaseStatus = 93;

#ifdef __APPLE__
constexpr const char* kLibraryName = "libonnxruntime.dylib";
#else
constexpr const char* kLibraryName = "libonnxruntime.so.1";
#endif

struct ApiBase {
  void* const* (*get_api)(uint32_t version);
};

std::vector<std::string> places_to_look() {
  if (const char* chosen = std::getenv("GEMLET_ONNXRUNTIME")) return {chosen};
  std::vector<std::string> places{kLibraryName};
  if (const char* conda = std::getenv("CONDA_PREFIX")) places.push_back(fmt::format("{}/lib/{}", conda, kLibraryName));
#ifdef GEMLET_ONNXRUNTIME
  places.emplace_back(GEMLET_ONNXRUNTIME);
#endif
  return places;
}

void* const* open_table() {
  std::string cause;
  for (const std::string& path : places_to_look()) {
    void* get_base = find_in_library(path, "OrtGetApiBase", cause);
    if (get_base != nullptr) return reinterpret_cast<const ApiBase* (*)()>(get_base)()->get_api(kApiVersion);
  }
  fail(ErrorKind::io,
       "--vision-model needs ONNX Runtime, which cannot be loaded: {}. Install onnxruntime-cpp from conda-forge or "
       "onnxruntime from PyPI, and set GEMLET_ONNXRUNTIME to the path of its libonnxruntime file",
       cause);
}

}  // namespace

void* entry(int place) {
  static void* const* const kTable = open_table();
  return kTable[place];
}

void check(Handle status) {
  if (status == nullptr) return;
  const OwnedHandle owned = own(kReleaseStatus, status);
  fail(ErrorKind::model, "ONNX Runtime cannot run the vision model: {}",
       reinterpret_cast<const char* (*)(Handle)>(entry(kGetErrorMessage))(status));
}

}  // namespace gemlet::media::ort
