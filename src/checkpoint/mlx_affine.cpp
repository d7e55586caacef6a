#include "checkpoint/mlx_affine.h"

#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

void check_mode(const Settings& settings) { settings.allow_only("mode", {R"("affine")"}); }

// The width of a row being known, those of its codes and its scales give the bits and the group.
WeightFormat format_from_shapes(const TensorSource& source, const std::string& module, int64_t cols) {
  const RawTensor& codes = source.peek(module + ".weight");
  const RawTensor& scales = source.peek(module + ".scales");
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) {
      if (codes.shape.empty() || scales.shape.empty()) continue;
      if (codes.shape.back() * 32 == cols * bits && scales.shape.back() * group == cols) {
        return {Encoding::affine, bits, group};
      }
    }
  }
  refuse(codes.extent.file->path(),
         "{} has codes {} and scales {}, which are not rows of {} values at 2, 3, 4, 5, 6 or 8 bits in groups of 32, "
         "64 or 128; {}",
         module, printable(describe_shape(codes.shape)), printable(describe_shape(scales.shape)), cols, kReadableKinds);
}

// A module's entry is an object of its own settings, or true or absent for the defaults, or false for none.
void check_declared(const Settings& quantization, const std::string& module, const WeightFormat& format) {
  const bool has_own = quantization.has_section(module);
  if (!has_own && !quantization.flag(module, true)) quantization.reject(module, "the weights have it quantised");
  const Settings declared = has_own ? quantization.section(module) : quantization;
  for (const auto& [key, found] : {std::pair("bits", format.bits), std::pair("group_size", format.group)}) {
    if (declared.integer(key, {1, 1024}, found) != found) {
      declared.reject(key, fmt::format("the shapes of {} show that it is {}", module, found));
    }
  }
}

}  // namespace

Settings read_mlx_quantization(const Settings& root) {
  Settings quantization = root.section(root.has("quantization") ? "quantization" : "quantization_config");
  quantization.allow_only("quant_method", {});
  root.section("text_config").section("quantization_config").allow_only("quant_method", {});
  check_mode(quantization);
  return quantization;
}

StoredTensor take_mlx_module(TensorSource& source, const Settings& quantization, const std::string& module,
                             const Shape& shape) {
  if (quantization.has_section(module)) check_mode(quantization.section(module));
  const int64_t cols = shape.back();
  WeightFormat format = format_from_shapes(source, module, cols);
  check_declared(quantization, module, format);

  const auto with_cols = [&shape](int64_t count) {
    Shape narrower = shape;
    narrower.back() = count;
    return narrower;
  };
  StoredTensor tensor = source.take_words(module + ".weight", with_cols(cols * format.bits / 32));
  const StoredTensor scales = source.take(module + ".scales", with_cols(cols / format.group));
  const StoredTensor biases = source.take(module + ".biases", with_cols(cols / format.group));
  if (scales.format != biases.format) {
    refuse_damaged(biases.data.file->path(), "{} has {} scales but {} biases", module, scales.format.name(),
                   biases.format.name());
  }
  format.scale_type = scales.format.encoding;
  tensor.format = format;
  tensor.cols = static_cast<int>(cols);
  tensor.scales = scales.data;
  tensor.biases = biases.data;
  return tensor;
}

}  // namespace gemlet
