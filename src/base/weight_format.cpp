#include "base/weight_format.h"

#include <fmt/format.h>

#include <array>

namespace gemlet {
namespace {

struct BlockShape {
  const char* name;
  int values;
  int bytes;
};

// In the order of Encoding.
constexpr std::array<BlockShape, 23> kBlocks = {{
    {"F32", 1, 4},        {"F16", 1, 2},       {"BF16", 1, 2},     {"Q4_0", 32, 18},     {"Q4_1", 32, 20},
    {"Q5_0", 32, 22},     {"Q5_1", 32, 24},    {"Q8_0", 32, 34},   {"Q2_K", 256, 84},    {"Q3_K", 256, 110},
    {"Q4_K", 256, 144},   {"Q5_K", 256, 176},  {"Q6_K", 256, 210}, {"IQ4_NL", 32, 18},   {"IQ4_XS", 256, 136},
    {"IQ2_XXS", 256, 66}, {"IQ2_XS", 256, 74}, {"IQ2_S", 256, 82}, {"IQ3_XXS", 256, 98}, {"IQ3_S", 256, 110},
    {"TQ2_0", 256, 66},   {"MXFP4", 32, 17},   {"NVFP4", 64, 36},
}};

BlockShape block_of(const WeightFormat& format) {
  if (format.encoding == Encoding::affine) return {"MLX", format.group, format.group * format.bits / 8};
  return kBlocks[static_cast<int>(format.encoding)];
}

}  // namespace

int WeightFormat::block_values() const { return block_of(*this).values; }

uint64_t WeightFormat::row_bytes(uint64_t cols) const {
  const BlockShape block = block_of(*this);
  return cols / block.values * block.bytes;
}

uint64_t WeightFormat::scale_row_bytes(uint64_t cols) const {
  return encoding == Encoding::affine ? WeightFormat{scale_type}.row_bytes(cols / group) : 0;
}

std::string WeightFormat::name() const {
  const char* family = block_of(*this).name;
  return encoding == Encoding::affine ? fmt::format("{}{}/{}", family, bits, group) : family;
}

}  // namespace gemlet
