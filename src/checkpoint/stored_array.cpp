#include "checkpoint/stored_array.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/numbers.h"
#include "checkpoint/limits.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

template <class T>
float decode_as(const uint8_t* bytes) {
  return static_cast<float>(load_unaligned<T>(bytes));
}

struct ElementType {
  std::string_view name;
  std::string_view in_numpy;
  int bytes;
  float (*decode)(const uint8_t*);
};

// NumPy saves the bfloat16 of ml_dtypes, and so of JAX, as two opaque bytes.
constexpr ElementType kTypes[] = {
    {"F32", "f4", 4, decode_as<float>},
    {"F64", "f8", 8, decode_as<double>},
    {"F16", "f2", 2, [](const uint8_t* bytes) { return f16_to_float(load_unaligned<uint16_t>(bytes)); }},
    {"BF16", "V2", 2, [](const uint8_t* bytes) { return bf16_to_float(load_unaligned<uint16_t>(bytes)); }},
    {"I32", "i4", 4, decode_as<int32_t>},
    {"I64", "i8", 8, decode_as<int64_t>},
    {"U32", "u4", 4, decode_as<uint32_t>},
    {"U64", "u8", 8, decode_as<uint64_t>},
};

const ElementType* find_type(std::string_view ElementType::*field, std::string_view value) {
  const ElementType* found = std::ranges::find(kTypes, value, field);
  return found == std::end(kTypes) ? nullptr : found;
}

[[noreturn]] void refuse_npy(const File& file, std::string_view cause) {
  fail(ErrorKind::io, "{}: {}; write it with numpy.save, as little-endian floats", file.path().string(), cause);
}

// What follows a key of the header, which is a Python dict. Empty if the key is absent.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return header.substr(
      std::min(header.size(), colon == header.npos ? colon : header.find_first_not_of(' ', colon + 1)));
}

Shape parse_shape(const File& file, std::string_view tuple) {
  if (!tuple.starts_with('(')) refuse_npy(file, "its header has no shape");
  Shape shape;
  for (size_t at = tuple.find_first_not_of(' ', 1); at < tuple.size() && shape.size() <= limits::kTensorRank;) {
    if (tuple[at] == ')') return shape;
    const auto [end, error] = std::from_chars(&tuple[at], tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) break;
    at = tuple.find_first_not_of(", L", end - tuple.data());
  }
  refuse_npy(file, fmt::format("its shape is not a list of up to {} sizes", limits::kTensorRank));
}

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

bool ends_in_rows_of(const Shape& shape, int64_t width) {
  for (size_t rank = 0; rank <= shape.size(); ++rank) {
    if (product(std::span(shape).last(rank)) == width) return true;
  }
  return false;
}

bool has_heads_first(const Shape& shape, int64_t width) {
  return shape.size() == 3 && shape[0] * shape[2] == width && shape[1] * shape[2] != width;
}

}  // namespace

int element_bytes(const std::string& type) {
  const ElementType* found = find_type(&ElementType::name, type);
  return found ? found->bytes : 0;
}

// A magic string, the version, the header's length in 2 bytes (4 from version 2), the header, then the values.
StoredArray open_npy(const std::filesystem::path& path) {
  constexpr uint64_t kLeadBytes = 12;
  constexpr uint64_t kMostHeaderBytes = 64 * kKiB;
  const auto file = std::make_shared<const File>(path);
  const std::string lead = read_string(*file, 0, std::min(file->size(), kLeadBytes));
  if (lead.size() < kLeadBytes || !lead.starts_with("\x93NUMPY")) refuse_npy(*file, "it is not a NumPy array");
  const bool is_short = lead[6] == 1;
  const uint64_t start = is_short ? kLeadBytes - 2 : kLeadBytes;
  const uint64_t length = is_short ? load_unaligned<uint16_t>(&lead[8]) : load_unaligned<uint32_t>(&lead[8]);
  if (length > kMostHeaderBytes || start + length > file->size()) refuse_npy(*file, "its header is damaged");
  const std::string header = read_string(*file, start, length);

  const std::string_view quoted = after_key(header, "descr").substr(0, 5);  // '<f4'
  const bool is_plain = quoted.size() == 5 && quoted[0] == quoted[4] && quoted[1] != '>';
  const ElementType* type = is_plain ? find_type(&ElementType::in_numpy, quoted.substr(2, 2)) : nullptr;
  if (!type) refuse_npy(*file, fmt::format("its values are of type {}", printable(quoted)));

  StoredArray array;
  array.type = type->name;
  array.shape = parse_shape(*file, after_key(header, "shape"));
  array.extent = {file, start + length};
  array.bytes = count_values(path.filename().string(), array) * type->bytes;
  array.column_major = after_key(header, "fortran_order").starts_with("True");
  if (array.extent.offset + array.bytes > file->size()) refuse_npy(*file, "it is cut short");
  return array;
}

int64_t ArrayRows::natural_width(const StoredArray& array) {
  const Shape shape = without_leading_ones(array.shape);
  return product(std::span(shape).subspan(shape.size() > 1 ? 1 : 0));
}

bool ArrayRows::has_rows_of(const StoredArray& array, int64_t width) {
  const Shape shape = without_leading_ones(array.shape);
  return (array.shape.size() == 1 && array.shape[0] % width == 0) || ends_in_rows_of(shape, width) ||
         has_heads_first(shape, width);
}

ArrayRows::ArrayRows(const StoredArray& array, int64_t width)
    : shape_(without_leading_ones(array.shape)),
      column_major_(array.column_major),
      element_bytes_(element_bytes(array.type)),
      decode_(find_type(&ElementType::name, array.type)->decode),
      bytes_(*array.extent.file, array.extent.offset, array.bytes),
      rows_(product(shape_) / width),
      run_(has_heads_first(shape_, width) ? shape_[2] : width) {}

void ArrayRows::read(int64_t row, std::span<float> out) const {
  for (int64_t head = 0; head * run_ < std::ssize(out); ++head) {
    const int64_t first = (head * rows_ + row) * run_;
    for (int64_t i = 0; i < run_; ++i) {
      out[head * run_ + i] = decode_(bytes_.data() + stored_index(first + i) * element_bytes_);
    }
  }
}

// From an index in row-major order.
int64_t ArrayRows::stored_index(int64_t index) const {
  if (!column_major_) return index;
  int64_t stored = 0;
  for (auto size = shape_.rbegin(); size != shape_.rend(); index /= *size++) stored = stored * *size + index % *size;
  return stored;
}

}  // namespace gemlet
