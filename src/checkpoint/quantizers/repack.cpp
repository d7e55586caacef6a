#include "checkpoint/quantizers/repack.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/numbers.h"
#include "base/rounding.h"

namespace gemlet {
namespace {

// Each of the threads that stream experts holds about this much while it repacks.
constexpr uint64_t kRepackedPieceBytes = 512 * kKiB;

// Some rows of one expert's matrix, and the means to read what they are made from.
struct RowSpan {
  int expert;
  int first;
  int count;
  Caching caching;

  // Rows of an array whose matrices each have `rows` rows of `row_bytes`.
  std::vector<uint8_t> read(const RawTensor& array, int rows, uint64_t row_bytes) const {
    std::vector<uint8_t> bytes(count * row_bytes);
    array.extent.file->read(array.extent.offset + (static_cast<uint64_t>(expert) * rows + first) * row_bytes, bytes,
                            caching);
    return bytes;
  }

  // The rows of a shorter array in which each serves `ratio` of these.
  RowSpan coarser(int ratio) const {
    return {expert, first / ratio, (first + count - 1) / ratio - first / ratio + 1, caching};
  }
};

using FillRows = std::function<void(const RowSpan& span, uint8_t* out)>;

// An array [count, rows] of rows that `fill` works out.
Extent computed_array(std::vector<File::Source> sources, int count, int rows, uint64_t row_bytes, FillRows fill) {
  const uint64_t piece_rows = std::max<uint64_t>(1, kRepackedPieceBytes / row_bytes);
  const auto compute = [=, fill = std::move(fill)](uint64_t offset, std::span<uint8_t> out, Caching caching) {
    while (!out.empty()) {
      const uint64_t row = offset / row_bytes;
      const uint64_t skipped = offset % row_bytes;
      const uint64_t whole = skipped > 0 ? 0 : std::min({out.size() / row_bytes, piece_rows, rows - row % rows});
      const RowSpan span{static_cast<int>(row / rows), static_cast<int>(row % rows),
                         static_cast<int>(std::max<uint64_t>(whole, 1)), caching};
      const uint64_t bytes = whole > 0 ? whole * row_bytes : std::min<uint64_t>(row_bytes - skipped, out.size());
      std::vector<uint8_t> cut_row(whole > 0 ? 0 : row_bytes);
      fill(span, whole > 0 ? out.data() : cut_row.data());
      if (whole == 0) std::copy_n(&cut_row[skipped], bytes, out.begin());
      offset += bytes;
      out = out.subspan(bytes);
    }
  };
  return {std::make_shared<File>(std::move(sources), row_bytes * rows * count, compute), 0, row_bytes * rows};
}

File::Source source_of(const RawTensor& array) { return {array.extent.file, array.extent.offset}; }

Extent computed_array(const Quantized& weight, uint64_t row_bytes, FillRows fill) {
  return computed_array({source_of(weight.codes), source_of(weight.scales)}, weight.count, weight.rows, row_bytes,
                        std::move(fill));
}

Extent array_in_place(const RawTensor& array, int count) {
  return {array.extent.file, array.extent.offset, array.bytes / count};
}

// The scales of some rows, as floats.
class RowScales {
 public:
  RowScales(const Quantized& weight, const RowSpan& span)
      : width_(divide_up(weight.cols, weight.block_cols)),
        ratio_(weight.block_rows),
        skipped_(span.first % weight.block_rows) {
    const std::optional<Encoding> type = weight.scales.encoding;
    const uint64_t size = type ? WeightFormat{*type}.row_bytes(1) : 1;
    const std::vector<uint8_t> bytes =
        span.coarser(ratio_).read(weight.scales, divide_up(weight.rows, ratio_), size * width_);
    values_.resize(bytes.size() / size);
    const auto decode = [&](auto to_float) {
      for (size_t i = 0; i < values_.size(); ++i) values_[i] = to_float(&bytes[i * size]);
    };
    if (type == Encoding::bf16) decode([](const uint8_t* at) { return bf16_to_float(load_unaligned<uint16_t>(at)); });
    if (type == Encoding::f16) decode([](const uint8_t* at) { return f16_to_float(load_unaligned<uint16_t>(at)); });
    if (type == Encoding::f32) decode([](const uint8_t* at) { return load_unaligned<float>(at); });
    if (!type) decode([](const uint8_t* at) { return std::ldexp(1.0F, *at - 127); });
  }

  const float* row(int index) const { return &values_[static_cast<size_t>((skipped_ + index) / ratio_) * width_]; }

 private:
  int width_;
  int ratio_;
  int skipped_;
  std::vector<float> values_;
};

// Eight nibbles, each in a byte of its own.
uint64_t spread_nibbles(const uint8_t* codes) {
  uint64_t bits = load_unaligned<uint32_t>(codes);
  bits = (bits | bits << 16) & 0x0000ffff0000ffff;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
  return (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
}

// In ggml's blocks, a byte holds a value from the first half of a run and one from the second.
uint8_t* pair_nibbles(const uint8_t* low, const uint8_t* high, uint64_t flipped, uint8_t* out) {
  const uint64_t pairs = (spread_nibbles(low) | spread_nibbles(high) << 4) ^ flipped;
  std::memcpy(out, &pairs, sizeof pairs);
  return out + sizeof pairs;
}

void write_mxfp4(std::span<const uint8_t> scales, const uint8_t* codes, uint8_t* out) {
  for (const uint8_t scale : scales) {
    *out++ = scale;
    out = pair_nibbles(codes, codes + 8, 0, out);
    out = pair_nibbles(codes + 4, codes + 12, 0, out);
    codes += 16;
  }
}

// ggml's scales have no sign, so the codes take it.
void write_nvfp4(std::span<const uint8_t> scales, const uint8_t* codes, uint8_t* out) {
  for (; !scales.empty(); scales = scales.subspan(4)) {
    for (const uint8_t scale : scales.first(4)) *out++ = scale & 0x7f;
    for (const uint8_t scale : scales.first(4)) {
      out = pair_nibbles(codes, codes + 4, scale & 0x80 ? 0x8888888888888888 : 0, out);
      codes += 8;
    }
  }
}

// Shifted, an E4M3 reads as an f16 that is 256 times too small.
std::array<float, 256> e4m3_values() {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) {
    values[code] = (code & 0x7f) == 0x7f ? NAN : 256 * f16_to_float((code & 0x80) << 8 | (code & 0x7f) << 7);
  }
  return values;
}

// [span.count, blocks] zero points, as unsigned codes.
std::vector<uint8_t> read_zeros(const RawTensor& zeros, int bits, int rows, int blocks, const RowSpan& span) {
  if (zeros.type == "I8") {
    std::vector<uint8_t> codes = span.read(zeros, rows, blocks);
    for (uint8_t& code : codes) code ^= 0x80;
    return codes;
  }
  const RowSpan word_rows = RowSpan{span.expert, span.first * bits, span.count * bits, span.caching}.coarser(32);
  const std::vector<uint8_t> words = word_rows.read(zeros, divide_up(rows * bits, 32), sizeof(uint32_t) * blocks);
  const auto word_at = [&](int bit, int block) -> uint64_t {
    return load_unaligned<uint32_t>(&words[sizeof(uint32_t) * ((bit / 32 - word_rows.first) * blocks + block)]);
  };
  std::vector<uint8_t> codes;
  for (int bit = span.first * bits; bit < (span.first + span.count) * bits; bit += bits) {
    for (int block = 0; block < blocks; ++block) {
      const uint64_t both = word_at(bit, block) | word_at(bit + bits - 1, block) << 32;
      codes.push_back((both >> bit % 32) & ((1 << bits) - 1));
    }
  }
  return codes;
}

// For each group of `format`, its scale, or minus its scale times its zero point.
FillRows affine_terms(const Quantized& weight, const WeightFormat& format, const std::optional<RawTensor>& zeros,
                      bool biases) {
  return [=](const RowSpan& span, uint8_t* out) {
    const RowScales scales(weight, span);
    const int blocks = divide_up(weight.cols, weight.block_cols);
    const int groups_in_block = weight.block_cols / format.group;
    const std::vector<uint8_t> zero_codes =
        biases && zeros ? read_zeros(*zeros, format.bits, weight.rows, blocks, span) : std::vector<uint8_t>();
    for (int row = 0; row < span.count; ++row) {
      for (int block = 0, left = weight.cols / format.group; block < blocks; ++block, left -= groups_in_block) {
        const int zero = zero_codes.empty() ? 1 << (format.bits - 1) : zero_codes[row * blocks + block];
        const auto term = std::bit_cast<uint32_t>(scales.row(row)[block] * static_cast<float>(biases ? -zero : 1));
        for (int i = 0; i < std::min(groups_in_block, left); ++i) {
          if (format.scale_type == Encoding::bf16) {
            *out++ = term >> 16;
            *out++ = term >> 24;
          } else {
            out = std::copy_n(reinterpret_cast<const uint8_t*>(&term), sizeof term, out);
          }
        }
      }
    }
  };
}

}  // namespace

StoredTensor repack_fp4(const Quantized& weight) {
  const WeightFormat format{weight.block_cols == 16 ? Encoding::nvfp4 : Encoding::mxfp4};
  const auto fill = [=](const RowSpan& span, uint8_t* out) {
    const auto write = format.encoding == Encoding::nvfp4 ? write_nvfp4 : write_mxfp4;
    write(span.read(weight.scales, weight.rows, weight.cols / weight.block_cols),
          span.read(weight.codes, weight.rows, weight.cols / 2).data(), out);
  };
  return {format, weight.count, weight.rows, weight.cols, computed_array(weight, format.row_bytes(weight.cols), fill)};
}

StoredTensor repack_fp8(const Quantized& weight) {
  const WeightFormat format{Encoding::bf16};
  const auto fill = [=](const RowSpan& span, uint8_t* out) {
    static const std::array<float, 256> kValues = e4m3_values();
    const RowScales scales(weight, span);
    const std::vector<uint8_t> codes = span.read(weight.codes, weight.rows, weight.cols);
    const uint8_t* code = codes.data();
    for (int row = 0; row < span.count; ++row) {
      const float* scale = scales.row(row);
      for (int left = weight.cols; left > 0; left -= weight.block_cols, ++scale) {
        for (int i = std::min(left, weight.block_cols); i > 0; --i, out += sizeof(uint16_t)) {
          const uint16_t value = nearest_bf16(kValues[*code++] * *scale);
          std::memcpy(out, &value, sizeof value);
        }
      }
    }
  };
  return {format, weight.count, weight.rows, weight.cols, computed_array(weight, format.row_bytes(weight.cols), fill)};
}

StoredTensor repack_integers(const Quantized& weight, int bits, const std::optional<RawTensor>& zeros) {
  // A bf16 scale times a power of two is a bf16. Any other bias is exact only as an f32.
  const bool is_brief = !zeros && weight.scales.encoding == Encoding::bf16;
  const WeightFormat format{Encoding::affine, bits, std::gcd(std::gcd(weight.block_cols, weight.cols), 128),
                            is_brief ? Encoding::bf16 : Encoding::f32};
  StoredTensor tensor{format, weight.count, weight.rows, weight.cols, array_in_place(weight.codes, weight.count)};
  if (weight.codes.type == "I8") {
    tensor.data = computed_array(weight, weight.cols, [=](const RowSpan& span, uint8_t* out) {
      std::ranges::transform(span.read(weight.codes, weight.rows, weight.cols), out,
                             [](uint8_t code) -> uint8_t { return code ^ 0x80; });
    });
  }
  std::vector<File::Source> sources = {source_of(weight.scales)};
  if (zeros) sources.push_back(source_of(*zeros));
  const auto terms = [&](bool biases) {
    return computed_array(sources, weight.count, weight.rows, format.scale_row_bytes(weight.cols),
                          affine_terms(weight, format, zeros, biases));
  };
  const bool scales_fit =
      weight.scales.encoding == format.scale_type && weight.block_rows == 1 && weight.block_cols == format.group;
  tensor.scales = scales_fit ? array_in_place(weight.scales, weight.count) : terms(/*biases=*/false);
  tensor.biases = terms(/*biases=*/true);
  return tensor;
}

StoredTensor stack_experts(std::span<const StoredTensor> experts) {
  StoredTensor stack = experts.front();
  stack.count = static_cast<int>(experts.size());
  for (const auto array : {&StoredTensor::data, &StoredTensor::scales, &StoredTensor::biases}) {
    if (!(stack.*array).file) continue;
    std::vector<File::Source> parts;
    for (const StoredTensor& expert : experts) parts.push_back({(expert.*array).file, (expert.*array).offset});
    const uint64_t bytes = stack.rows * stack.planes()[array == &StoredTensor::data ? 0 : 1].row_bytes;
    const auto compute = [parts, bytes](uint64_t offset, std::span<uint8_t> out, Caching caching) {
      for (uint64_t size = 0; !out.empty(); offset += size, out = out.subspan(size)) {
        const File::Source& part = parts[offset / bytes];
        size = std::min<uint64_t>(out.size(), bytes - offset % bytes);
        part.file->read(part.offset + offset % bytes, out.first(size), caching);
      }
    };
    stack.*array = {std::make_shared<File>(parts, bytes * stack.count, compute), 0, bytes};
  }
  const auto global_scales = std::make_shared<std::vector<float>>();
  for (const StoredTensor& expert : experts) global_scales->push_back(expert.global_scale());
  stack.global_scales = {global_scales, global_scales->data()};
  return stack;
}

}  // namespace gemlet
