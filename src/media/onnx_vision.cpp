#include "media/onnx_vision.h"

#include <array>
#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "os/file.h"

namespace gemlet::media {
namespace {

constexpr int kPatch = 16;
constexpr int kPatchValues = 3 * kPatch * kPatch;

ort::OwnedHandle open_session(ort::Handle environment, const std::filesystem::path& path, int threads) {
  ort::call(ort::kDisableTelemetryEvents, environment);
  const ort::OwnedHandle options = ort::make(ort::kCreateSessionOptions);
  ort::call(ort::kSetIntraOpNumThreads, options.get(), threads);
  ort::call(ort::kDisableCpuMemArena, options.get());  // It would keep the working memory between pictures.
  return ort::make(ort::kCreateSession, environment, path.c_str(), options.get());
}

float* values_of(const ort::OwnedHandle& tensor) {
  void* data = nullptr;
  ort::call(ort::kGetTensorMutableData, tensor.get(), &data);
  return static_cast<float*>(data);
}

// Patches row by row; within one, row, column and channel. In 0..1.
ort::OwnedHandle to_patches(ort::Handle allocator, std::span<const uint8_t> rgb, Size size) {
  const std::array<int64_t, 3> shape{1, std::ssize(rgb) / kPatchValues, kPatchValues};
  ort::OwnedHandle tensor =
      ort::make(ort::kCreateTensorAsOrtValue, allocator, shape.data(), shape.size(), ort::kFloat32);
  float* value = values_of(tensor);
  for (int top = 0; top < size.height; top += kPatch) {
    for (int left = 0; left < size.width; left += kPatch) {
      for (int64_t row = top; row < top + kPatch; ++row) {
        const std::span bytes(&rgb[3 * (row * size.width + left)], 3 * kPatch);
        for (const uint8_t byte : bytes) *value++ = static_cast<float>(byte) / 255;
      }
    }
  }
  return tensor;
}

// Empty unless the tensor holds float32.
std::vector<int64_t> shape_of(ort::Handle tensor) {
  const ort::OwnedHandle info = ort::make(ort::kGetTensorTypeAndShape, tensor);
  int type = 0;
  size_t rank = 0;
  ort::call(ort::kGetTensorElementType, info.get(), &type);
  ort::call(ort::kGetDimensionsCount, info.get(), &rank);
  std::vector<int64_t> shape(type == ort::kFloat32 ? rank : 0);
  ort::call(ort::kGetDimensions, info.get(), shape.data(), shape.size());
  return shape;
}

}  // namespace

Size exported_size(const std::filesystem::path& path) {
  if (path.extension() == ".axmodel") {
    fail(ErrorKind::model,
         "{} is compiled for an Axera NPU, and needs that vendor's runtime, which gemlet does not have; give the .onnx "
         "file that it was made from, or leave out --vision-model to use the model's own tower",
         path.string());
  }
  const File must_open(path);
  const std::string name = path.filename().string();
  for (size_t start = 0; start < name.size(); ++start) {
    Size size;
    int tokens = 0;
    if (std::sscanf(&name[start], "h%5d_w%5d_t%5d", &size.height, &size.width, &tokens) < 3) continue;
    if (size.pixels() != int64_t{tokens} * kCell * kCell) {
      fail(ErrorKind::model, "the name of {} is wrong: a token is {} pixels square, so {}x{} does not give {}",
           path.string(), kCell, size.height, size.width, tokens);
    }
    return size;
  }
  return {};
}

OnnxVision::OnnxVision(std::filesystem::path path, int threads)
    : path_(std::move(path)),
      environment_(ort::make(ort::kCreateEnv, ort::kLogOnlyFatal, "gemlet")),
      session_(open_session(environment_.get(), path_, threads)) {
  size_t count = 0;
  ort::call(ort::kGetAllocatorWithDefaultOptions, &allocator_);
  ort::call(ort::kSessionGetOutputCount, session_.get(), &count);
  for (size_t index = 0; index < count; ++index) {
    char* name = nullptr;
    ort::call(ort::kSessionGetOutputName, session_.get(), index, allocator_, &name);
    outputs_.emplace_back(name);
    ort::call(ort::kAllocatorFree, allocator_, name);
  }
}

std::vector<float> OnnxVision::encode(std::span<const uint8_t> rgb, Size size, int hidden) const {
  const ort::OwnedHandle patches = to_patches(allocator_, rgb, size);
  const ort::Handle input = patches.get();
  const char* const input_name = "pixel_values";
  std::vector<const char*> names;
  for (const std::string& name : outputs_) names.push_back(name.c_str());
  std::vector<ort::Handle> made(names.size());
  ort::call(ort::kRun, session_.get(), nullptr, &input_name, &input, 1, names.data(), names.size(), made.data());
  std::vector<ort::OwnedHandle> outputs;
  for (const ort::Handle output : made) outputs.push_back(ort::own(ort::kRun.release, output));

  const int64_t tokens = size.pixels() / (kCell * kCell);
  for (const ort::OwnedHandle& output : outputs) {
    const std::vector<int64_t> shape = shape_of(output.get());
    if (shape == std::vector<int64_t>{tokens, hidden} || shape == std::vector<int64_t>{1, tokens, hidden})
      return {values_of(output), values_of(output) + tokens * hidden};
  }
  fail(ErrorKind::model,
       "{} has no float32 output of shape [{}, {}]; use one that was exported from this size of model", path_.string(),
       tokens, hidden);
}

}  // namespace gemlet::media
