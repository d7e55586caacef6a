// A vision tower that was exported to ONNX for one size of picture.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "media/onnx_api.h"
#include "media/resizer.h"

namespace gemlet::media {

// The size that a name like "gemma4_vision_h336_w480_t70.onnx" states; zero if it states none. Refuses a file that is
// missing, or that was compiled for an NPU.
Size exported_size(const std::filesystem::path& path);

class OnnxVision {
 public:
  OnnxVision(std::filesystem::path path, int threads);

  // The finished soft tokens, [cells, hidden].
  std::vector<float> encode(std::span<const uint8_t> rgb, Size size, int hidden) const;

 private:
  std::filesystem::path path_;
  ort::OwnedHandle environment_;
  ort::OwnedHandle session_;
  ort::Handle allocator_ = nullptr;
  std::vector<std::string> outputs_;
};

}  // namespace gemlet::media
