// MLX's layouts: affine, and the float modes, whose scales are bytes and which have no biases.
#include "checkpoint/model_file.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/quantizers/repack.h"

namespace gemlet {
namespace {

struct MlxMode {
  const char* name;
  int bits;
  int group;
};

// The width of a row being known, those of its codes and its scales give the bits and the group.
MlxMode mode_from_shapes(const TensorSource& source, const std::string& module, int64_t cols) {
  const RawTensor& codes = source.peek(module + ".weight");
  const RawTensor& scales = source.peek(module + ".scales");
  const auto fits = [&](int bits, int group) {
    return !codes.shape.empty() && !scales.shape.empty() && codes.shape.back() * 32 == cols * bits &&
           scales.shape.back() * group == cols;
  };
  if (scales.type == "U8") {
    if (fits(4, 32)) return {"mxfp4", 4, 32};
    if (fits(8, 32)) return {"mxfp8", 8, 32};
    if (fits(4, 16) && cols % 64 == 0) return {"nvfp4", 4, 16};
  }
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) {
      if (fits(bits, group)) return {"affine", bits, group};
    }
  }
  refuse(codes.extent.file->path(),
         "{} has codes {} and scales {}, which are not rows of {} values at 2, 3, 4, 5, 6 or 8 bits in groups of 32, "
         "64 or 128; {}",
         module, printable(describe_shape(codes.shape)), printable(describe_shape(scales.shape)), cols, kReadableKinds);
}

// A module's entry is an object of its own settings, or true or absent for the defaults, or false for none.
void check_declared(const Metadata& quantization, const std::string& module, const MlxMode& mode) {
  const bool has_own = quantization.has_section(module);
  if (!has_own && !quantization.flag(module, true)) quantization.reject(module, "the weights have it quantised");
  const Metadata declared = has_own ? quantization.section(module) : quantization;
  if (declared.text("mode", mode.name) != mode.name) {
    declared.reject("mode", fmt::format("the tensors of {} show that it is {}", module, mode.name));
  }
  for (const auto& [key, found] : {std::pair("bits", mode.bits), std::pair("group_size", mode.group)}) {
    if (declared.integer(key, {1, 1024}, found) != found) {
      declared.reject(key, fmt::format("the shapes of {} show that it is {}", module, found));
    }
  }
}

}  // namespace

StoredTensor take_mlx_module(TensorSource& source, const Metadata& quantization, const std::string& module,
                             const Shape& shape) {
  const int64_t cols = shape.back();
  const MlxMode mode = mode_from_shapes(source, module, cols);
  check_declared(quantization, module, mode);

  const auto with_cols = [&shape](int64_t count) {
    Shape narrower = shape;
    narrower.back() = count;
    return narrower;
  };
  const RawTensor codes = source.peek(module + ".weight");
  const Shape groups = with_cols(cols / mode.group);
  StoredTensor tensor = source.take_words(module + ".weight", with_cols(cols * mode.bits / 32));
  tensor.cols = static_cast<int>(cols);
  if (std::string_view(mode.name) != "affine") {
    const Quantized weight{
        tensor.count, tensor.rows, tensor.cols, codes, source.take_raw(module + ".scales", groups), 1, mode.group};
    return mode.bits == 4 ? repack_fp4(weight) : repack_fp8(weight);
  }

  const StoredTensor scales = source.take(module + ".scales", groups);
  const StoredTensor biases = source.take(module + ".biases", groups);
  if (scales.format != biases.format) {
    refuse_damaged(biases.data.file->path(), "{} has {} scales but {} biases", module, scales.format.name(),
                   biases.format.name());
  }
  tensor.format = {Encoding::affine, mode.bits, mode.group, scales.format.encoding};
  tensor.scales = scales.data;
  tensor.biases = biases.data;
  return tensor;
}

}  // namespace gemlet
