// The layouts of compressed-tensors and ModelOpt, in which NAME or NAME_packed has the codes and NAME_scale the scales.
#include <cmath>

#include "checkpoint/model_file.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/quantizers/repack.h"

namespace gemlet {
namespace {

class ScaledWeight {
 public:
  ScaledWeight(TensorSource& source, const std::string& name, const Shape& shape)
      : source_(source),
        name_(name),
        experts_(shape.begin(), shape.end() - 2),
        weight_{.count = experts_.empty() ? 1 : static_cast<int>(shape[0]),
                .rows = static_cast<int>(shape[shape.size() - 2]),
                .cols = static_cast<int>(shape.back()),
                .codes = source.take_raw(codes_name(source, name)),
                .scales = source.take_raw(name + "_scale")} {}

  StoredTensor take(const Metadata& quantization) {
    const std::string& type = weight_.codes.type;
    const bool has_float_scales = weight_.scales.encoding.has_value();
    if (!find_blocks(quantization)) refuse_layout();
    if (type == "U8" && is_array(weight_.codes, weight_.rows, weight_.cols / 2)) return take_fp4();
    if (type == "F8_E4M3" && is_array(weight_.codes, weight_.rows, weight_.cols) &&
        (has_float_scales || weight_.scales.type == "U8")) {
      return repack_fp8(weight_);
    }
    if (!has_float_scales || weight_.cols % 32 != 0 || weight_.block_cols % 32 != 0) refuse_layout();
    if (type == "I8" && is_array(weight_.codes, weight_.rows, weight_.cols)) return take_integers(8);
    for (const int bits : {2, 3, 4, 5, 6, 8}) {
      if (type == "I32" && is_array(weight_.codes, weight_.rows, weight_.cols / 32 * bits)) return take_integers(bits);
    }
    refuse_layout();
  }

 private:
  bool is_array(const RawTensor& array, int64_t rows, int64_t cols) const {
    Shape shape = experts_;
    shape.insert(shape.end(), {rows, cols});
    return array.shape == shape;
  }

  // One scale serves a matrix, a run of a row, or a block of the size that the config gives.
  bool find_blocks(const Metadata& quantization) {
    const auto fits = [&](int64_t block_rows, int64_t block_cols) {
      weight_.block_rows = static_cast<int>(block_rows);
      weight_.block_cols = static_cast<int>(block_cols);
      return is_array(weight_.scales, divide_up(weight_.rows, block_rows), divide_up(weight_.cols, block_cols));
    };
    const Shape& shape = weight_.scales.shape;
    const int64_t runs = shape.empty() ? 0 : shape.back();
    if (runs > 0 && weight_.cols % runs == 0 && fits(1, weight_.cols / runs)) return true;
    const Metadata groups = quantization.section("config_groups");
    for (const std::string& group : groups.keys()) {
      if (!groups.has_section(group)) continue;
      const auto block = groups.section(group).section("weights").integers("block_structure", {1, 1 << 16});
      if (block.size() == 2 && fits(block[0], block[1])) return true;
    }
    return fits(weight_.rows, weight_.cols) || without_leading_ones(shape) == without_leading_ones(experts_);
  }

  StoredTensor take_fp4() {
    const bool is_mx = weight_.scales.type == "U8" && weight_.block_cols == 32 && weight_.cols % 32 == 0;
    const bool is_nv = weight_.scales.type == "F8_E4M3" && weight_.block_cols == 16 && weight_.cols % 64 == 0;
    if (weight_.block_rows != 1 || !(is_mx || is_nv)) refuse_layout();
    StoredTensor tensor = repack_fp4(weight_);
    if (is_mx) return tensor;

    // compressed-tensors divides by its global scale, and ModelOpt multiplies.
    const bool divides = source_.has(name_ + "_global_scale") || !source_.has(name_ + "_scale_2");
    const std::string name = name_ + (divides ? "_global_scale" : "_scale_2");
    const bool is_shared = without_leading_ones(source_.peek(name).shape).empty();
    const StoredTensor stored = source_.take(name, {is_shared ? 1 : weight_.count});
    const auto scales = std::make_shared<std::vector<float>>(stored.read_values());
    scales->resize(weight_.count, scales->front());
    for (float& scale : *scales) {
      if (divides) scale = 1 / scale;
      if (!std::isfinite(scale)) refuse_damaged(stored.data.file->path(), "tensor {} is no usable scale", name);
    }
    tensor.global_scales = {scales, scales->data()};
    return tensor;
  }

  StoredTensor take_integers(int bits) {
    if (!source_.has(name_ + "_zero_point")) return repack_integers(weight_, bits, std::nullopt);
    const RawTensor zeros = source_.take_raw(name_ + "_zero_point");
    const int rows = zeros.type == "I8" ? weight_.rows : divide_up(weight_.rows * bits, 32);
    if (zeros.type != weight_.codes.type || weight_.block_rows != 1 ||
        !is_array(zeros, rows, divide_up(weight_.cols, weight_.block_cols))) {
      refuse_layout();
    }
    return repack_integers(weight_, bits, zeros);
  }

  [[noreturn]] void refuse_layout() const {
    const auto describe = [](const RawTensor& array) {
      return printable(fmt::format("{} {}", array.type, describe_shape(array.shape)));
    };
    refuse(weight_.codes.extent.file->path(),
           "{} has codes {} and scales {}, which are not {} rows of {} values in a layout that gemlet reads; {}", name_,
           describe(weight_.codes), describe(weight_.scales), weight_.rows, weight_.cols, kReadableKinds);
  }

  TensorSource& source_;
  const std::string& name_;
  Shape experts_;  // Their count, or nothing for a matrix.
  Quantized weight_;
};

}  // namespace

StoredTensor take_scaled_weight(TensorSource& source, const Metadata& quantization, const std::string& name,
                                const Shape& shape) {
  return ScaledWeight(source, name, shape).take(quantization);
}

}  // namespace gemlet
