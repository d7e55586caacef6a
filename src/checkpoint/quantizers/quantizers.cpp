#include "checkpoint/quantizers/quantizers.h"

#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

void check_compressed_format(const Metadata& settings) {
  settings.allow_only("format", {R"("pack-quantized")", R"("int-quantized")", R"("float-quantized")",
                                 R"("naive-quantized")", R"("nvfp4-pack-quantized")", R"("mxfp4-pack-quantized")",
                                 R"("mxfp8-quantized")", R"("mixed-precision")", R"("dense")"});
}

// A transform rotates the activations, and may leave no tensor to show it.
void check_compressed_tensors(const Metadata& quantization) {
  check_compressed_format(quantization);
  const Metadata groups = quantization.section("config_groups");
  for (const std::string& group : groups.keys()) {
    if (!groups.has_section(group)) continue;
    check_compressed_format(groups.section(group));
    groups.section(group).section("weights").allow_only("actorder", {R"("weight")", R"("static")", "false"});
  }
  quantization.section("sparsity_config").allow_only("format", {R"("dense")"});
  for (const char* key : {"transform_config", "moe_sparsity_config"}) quantization.allow_only(key, {"{}"});
}

}  // namespace

Metadata read_quantization(const Metadata& root) {
  const Metadata of_text = root.section("text_config").section("quantization_config");
  Metadata quantization = root.section(root.has("quantization") ? "quantization" : "quantization_config");
  for (const Metadata& section : {quantization, of_text}) {
    section.allow_only("quant_method", {R"("compressed-tensors")", R"("modelopt")"});
    if (section.text("quant_method", "") == "compressed-tensors") check_compressed_tensors(section);
  }
  quantization.allow_only("mode", {R"("affine")", R"("mxfp4")", R"("nvfp4")", R"("mxfp8")"});
  return quantization.keys().empty() && of_text.has("quant_method") ? of_text : quantization;
}

std::string_view quantizer_name(const Metadata& quantization) {
  const std::string method = quantization.text("quant_method", "");
  return method.empty() ? "" : method == "modelopt" ? "ModelOpt" : "compressed-tensors";
}

std::string codes_name(const TensorSource& source, const std::string& name) {
  return source.has(name + "_packed") ? name + "_packed" : name;
}

bool is_mlx_weight(const TensorSource& source, const std::string& name) {
  if (!name.ends_with(".weight")) return false;
  return source.has(name.substr(0, name.rfind('.')) + ".scales") ||
         (source.has(name) && source.peek(name).type == "U32");
}

StoredTensor take_weight(TensorSource& source, const Metadata& quantization, const std::string& name,
                         const Shape& shape) {
  if (shape.size() < 2) return source.take(name, shape);
  if (is_mlx_weight(source, name)) return take_mlx_module(source, quantization, name.substr(0, name.rfind('.')), shape);
  const bool is_scaled = source.has(name + "_packed") || source.has(name + "_scale");
  return is_scaled ? take_scaled_weight(source, quantization, name, shape) : source.take(name, shape);
}

}  // namespace gemlet
