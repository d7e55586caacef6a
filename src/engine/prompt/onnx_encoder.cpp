#include "engine/prompt/onnx_encoder.h"

#include <optional>
#include <utility>

#include "base/numbers.h"
#include "media/onnx_vision.h"
#include "os/machine.h"

namespace gemlet {
namespace {

constexpr uint64_t kRuntimeBytes = 64 * kMiB;

// The weights may lie in a second file.
uint64_t bytes_on_disk(const std::filesystem::path& path) {
  uint64_t total = 0;
  for (const char* suffix : {"", ".data", "_data"}) {
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(path.string() + suffix, error);
    if (!error) total += size;
  }
  return total;
}

class OnnxEncoder final : public ImageEncoder {
 public:
  OnnxEncoder(std::filesystem::path path, int hidden, int threads)
      : path_(std::move(path)), file_bytes_(bytes_on_disk(path_)), hidden_(hidden), threads_(threads) {}

  std::vector<float> encode(const Pixels& pixels, const EncodeOptions& options) override {
    if (!vision_) vision_.emplace(path_, threads_ > 0 ? threads_ : usable_cores());
    std::vector<float> tokens = vision_->encode(pixels.rgb, {pixels.width, pixels.height}, hidden_);
    if (options.residency != Residency::whole) unload();
    if (options.on_progress) options.on_progress(1, 1);
    return tokens;
  }

  void unload() override { vision_.reset(); }

  // The runtime does not say, so these are estimates: the weights as parsed and as packed; and for the largest tower,
  // two sets of scores for its 16 heads and a few rows of its MLP for each patch.
  uint64_t weight_bytes(Residency /*residency*/) const override { return kRuntimeBytes + 2 * file_bytes_; }
  uint64_t working_bytes(int soft_tokens) const override {
    const uint64_t patches = uint64_t{9} * soft_tokens;
    return sizeof(float) * patches * (2 * 16 * patches + 4 * 4304);
  }

 private:
  std::filesystem::path path_;
  uint64_t file_bytes_;
  int hidden_;
  int threads_;
  std::optional<media::OnnxVision> vision_;
};

}  // namespace

std::unique_ptr<ImageEncoder> make_onnx_encoder(const std::filesystem::path& path, int hidden, int threads) {
  return std::make_unique<OnnxEncoder>(path, hidden, threads);
}

}  // namespace gemlet
