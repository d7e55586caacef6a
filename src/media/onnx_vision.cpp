#include "media/onnx_vision.h"

#include <array>
#include <cstdio>
#include <utility>

#include "base/fail.h"

namespace gemlet::media {
namespace {

constexpr int kPatch = 16;
constexpr int kPatchValues = 3 * kPatch * kPatch;

ort::Owned open_session(ort::Handle environment, const std::filesystem::path& path, int threads) {
  ort::call(ort::kDisableTelemetryEvents, environment);
  const ort::Owned options = ort::make(ort::Kind::session_options, ort::kCreateSessionOptions);
  ort::call(ort::kSetIntraOpNumThreads, options.get(), threads);
  ort::call(ort::kDisableCpuMemArena, options.get());  // It would keep the working memory between pictures.
  return ort::make(ort::Kind::session, ort::kCreateSession, environment, path.c_str(), options.get());
}

// Patches row by row; within one, row, column and channel. In 0..1.
std::vector<float> to_patches(std::span<const uint8_t> rgb, Size size) {
  std::vector<float> values;
  values.reserve(rgb.size());
  for (int top = 0; top < size.height; top += kPatch) {
    for (int left = 0; left < size.width; left += kPatch) {
      for (int64_t row = top; row < top + kPatch; ++row) {
        const std::span bytes(&rgb[3 * (row * size.width + left)], 3 * kPatch);
        for (const uint8_t byte : bytes) values.push_back(static_cast<float>(byte) / 255);
      }
    }
  }
  return values;
}

// Empty unless the tensor holds float32.
std::vector<int64_t> shape_of(ort::Handle tensor) {
  const ort::Owned info = ort::make(ort::Kind::shape, ort::kGetTensorTypeAndShape, tensor);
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
      environment_(ort::make(ort::Kind::env, ort::kCreateEnv, ort::kLogOnlyFatal, "gemlet")),
      session_(open_session(environment_.get(), path_, threads)) {
  ort::Handle allocator = nullptr;
  size_t count = 0;
  ort::call(ort::kGetAllocatorWithDefaultOptions, &allocator);
  ort::call(ort::kSessionGetOutputCount, session_.get(), &count);
  for (size_t index = 0; index < count; ++index) {
    char* name = nullptr;
    ort::call(ort::kSessionGetOutputName, session_.get(), index, allocator, &name);
    outputs_.emplace_back(name);
    ort::call(ort::kAllocatorFree, allocator, name);
  }
}

std::vector<ort::Owned> OnnxVision::run(std::vector<float> patches) const {
  const std::array<int64_t, 3> shape{1, std::ssize(patches) / kPatchValues, kPatchValues};
  const ort::Owned memory = ort::make(ort::Kind::memory_info, ort::kCreateCpuMemoryInfo, 0, 0);
  const ort::Owned input =
      ort::make(ort::Kind::value, ort::kCreateTensorWithDataAsOrtValue, memory.get(), patches.data(),
                patches.size() * sizeof(float), shape.data(), shape.size(), ort::kFloat32);

  const char* const input_name = "pixel_values";
  const ort::Handle input_value = input.get();
  std::vector<const char*> names;
  for (const std::string& name : outputs_) names.push_back(name.c_str());
  std::vector<ort::Handle> values(names.size());
  ort::call(ort::kRun, session_.get(), nullptr, &input_name, &input_value, 1, names.data(), names.size(),
            values.data());

  std::vector<ort::Owned> results;
  for (const ort::Handle value : values) results.push_back(ort::own(ort::Kind::value, value));
  return results;
}

std::vector<float> OnnxVision::encode(std::span<const uint8_t> rgb, Size size, int hidden) const {
  const int64_t tokens = size.pixels() / (kCell * kCell);
  for (const ort::Owned& output : run(to_patches(rgb, size))) {
    const std::vector<int64_t> shape = shape_of(output.get());
    if (shape != std::vector<int64_t>{tokens, hidden} && shape != std::vector<int64_t>{1, tokens, hidden}) continue;
    void* data = nullptr;
    ort::call(ort::kGetTensorMutableData, output.get(), &data);
    return {static_cast<float*>(data), static_cast<float*>(data) + tokens * hidden};
  }
  fail(ErrorKind::model,
       "{} has no float32 output of shape [{}, {}]; use one that was exported from this size of model", path_.string(),
       tokens, hidden);
}

}  // namespace gemlet::media
