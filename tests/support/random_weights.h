// Weights of any format, made of random bytes with sensible scales, in files of their own.
#pragma once

#include <bit>
#include <optional>
#include <random>
#include <vector>

#include "base/numbers.h"
#include "os/stored_tensor.h"
#include "support/temporary_folder.h"

namespace gemlet {

inline std::vector<WeightFormat> every_format() {
  std::vector<WeightFormat> formats;
  for (int i = 0; i < static_cast<int>(Encoding::affine); ++i) formats.push_back({static_cast<Encoding>(i)});
  for (const int bits : {2, 3, 4, 5, 6, 8}) formats.push_back({Encoding::affine, bits, 64, Encoding::bf16});
  for (const int bits : {4, 8}) {
    formats.push_back({Encoding::affine, bits, 32, Encoding::f16});
    formats.push_back({Encoding::affine, bits, 128, Encoding::f32});
  }
  formats.push_back({Encoding::affine, 4, 128, Encoding::bf16});
  return formats;
}

class RandomWeights {
 public:
  // With `fill`, every byte of codes has that value. Each array lies at an awkward offset, followed by NaNs; the last
  // one ends its file.
  StoredTensor make(WeightFormat format, int rows, int cols, int count = 1, std::optional<uint8_t> fill = {}) {
    StoredTensor tensor{format, count, rows, cols};
    std::string bytes;
    const auto start_array = [&](Extent& extent, uint64_t row_bytes) {
      bytes.append(format.encoding == Encoding::affine || format.is_float() ? 68 : 34, '\xff');
      extent = {nullptr, bytes.size(), row_bytes * rows};
    };
    const size_t blocks = static_cast<size_t>(count) * rows * cols / format.block_values();

    start_array(tensor.data, format.row_bytes(cols));
    for (size_t i = 0; i < blocks; ++i) {
      bytes += format.is_float() ? number(format.encoding, float_size)
                                 : block(format, fill, i % 3 == 0 ? third_block_factor : 1);
    }
    if (format.encoding == Encoding::affine) {
      start_array(tensor.scales, format.scale_row_bytes(cols));
      for (size_t i = 0; i < blocks; ++i)
        bytes += number(format.scale_type, 0.1F / static_cast<float>(1 << format.bits));
      start_array(tensor.biases, format.scale_row_bytes(cols));
      for (size_t i = 0; i < blocks; ++i) bytes += number(format.scale_type, 0.05F);
    }

    if (format.encoding == Encoding::nvfp4) {
      const std::shared_ptr<float[]> scales(new float[count]);
      for (int i = 0; i < count; ++i) scales[i] = std::uniform_real_distribution(1e-4F, 4e-4F)(random_);
      tensor.global_scales = scales;
    }

    tensor.data.file = std::make_shared<File>(folder_.write(std::to_string(files_++), bytes));
    if (format.encoding == Encoding::affine) tensor.scales.file = tensor.biases.file = tensor.data.file;
    return tensor;
  }

  float float_size = 0.05F;      // Of the values of unquantised weights.
  float third_block_factor = 1;  // On the scale of every third GGUF block, from the first.

 private:
  // Of either sign, and between half of `size` and all of it. It must be a normal 16-bit float.
  std::string number(Encoding type, float size) {
    const float value = std::uniform_real_distribution(size / 2, size)(random_) * (random_() % 2 == 0 ? 1.0F : -1.0F);
    auto bits = std::bit_cast<uint32_t>(value);
    if (type == Encoding::bf16) bits >>= 16;
    if (type == Encoding::f16) bits = (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
    return {reinterpret_cast<const char*>(&bits), type == Encoding::f32 ? 4U : 2U};
  }

  std::string block(const WeightFormat& format, std::optional<uint8_t> fill, float factor) {
    std::string bytes(format.row_bytes(format.block_values()), '\0');
    for (char& byte : bytes) byte = static_cast<char>(fill.value_or(random_()));
    for (const int offset : scale_offsets(format.encoding)) {
      bytes.replace(offset, 2, number(Encoding::f16, factor * (format.block_values() == 32 ? 0.002F : 0.0002F)));
    }
    if (format.encoding == Encoding::mxfp4) bytes[0] = static_cast<char>(118 + random_() % 3);
    for (int i = 0; format.encoding == Encoding::nvfp4 && i < 4; ++i) bytes[i] = static_cast<char>(random_() % 128);
    return bytes;
  }

  static std::vector<int> scale_offsets(Encoding encoding) {
    switch (encoding) {
      case Encoding::mxfp4:
      case Encoding::nvfp4:
      case Encoding::affine: return {};
      case Encoding::tq2_0: return {64};
      case Encoding::q4_1:
      case Encoding::q5_1:
      case Encoding::q4_k:
      case Encoding::q5_k: return {0, 2};
      case Encoding::q2_k: return {80, 82};
      case Encoding::q3_k: return {108};
      case Encoding::q6_k: return {208};
      default: return {0};
    }
  }

  TemporaryFolder folder_;
  std::mt19937 random_{1};
  int files_ = 0;
};

}  // namespace gemlet
