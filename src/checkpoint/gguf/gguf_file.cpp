#include "checkpoint/gguf/gguf_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

enum ValueType : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

constexpr uint64_t kLongestKeptValue = 4096;  // In items.

// Reads a header from front to back. A vocabulary is 800,000 short strings, too many for a system call each.
class HeaderCursor {
 public:
  static constexpr uint64_t kBufferBytes = 64 * kKiB;

  HeaderCursor(const File& file, uint64_t position) : file_(file), position_(position) {}

  const fs::path& path() const { return file_.path(); }
  uint64_t position() const { return position_; }

  // Refuses the file unless so many items could follow.
  void require_room(uint64_t count, uint64_t item_bytes) const {
    if (count > (limits::kGgufHeaderBytes - position_) / item_bytes) {
      refuse_damaged(path(), "a length of {} near byte {} would make its header larger than {}", count, position_,
                     format_bytes(limits::kGgufHeaderBytes));
    }
    require_length(file_, position_ + count * item_bytes, "an entry of its header");
  }

  void skip(uint64_t bytes) {
    if (bytes > buffered_.size()) require_room(bytes, 1);
    buffered_.remove_prefix(std::min<uint64_t>(bytes, buffered_.size()));
    position_ += bytes;
  }

  // The view lasts until the next call.
  std::string_view take(uint64_t bytes) {
    if (bytes > buffered_.size()) refill(bytes);
    const std::string_view taken = buffered_.substr(0, bytes);
    skip(bytes);
    return taken;
  }

  template <class T>
  T read() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

  std::string_view read_text() { return take(read<uint64_t>()); }

  uint64_t read_count(std::string_view what, uint64_t most) {
    const auto count = read<uint64_t>();
    if (count > most) refuse_damaged(path(), "its header claims {} {}, and the limit is {}", count, what, most);
    return count;
  }

 private:
  void refill(uint64_t needed) {
    if (needed > kBufferBytes) refuse_damaged(path(), "the name at byte {} claims {} bytes", position_, needed);
    require_room(needed, 1);
    const uint64_t end = std::min({position_ + kBufferBytes, file_.size(), limits::kGgufHeaderBytes});
    buffer_ = read_string(file_, position_, end - position_);
    buffered_ = buffer_;
  }

  const File& file_;
  uint64_t position_;
  std::string buffer_;
  std::string_view buffered_;  // What is left of the buffer, from `position_` on.
};

json read_number(HeaderCursor& in, uint32_t type) {
  switch (type) {
    case kU8: return in.read<uint8_t>();
    case kI8: return in.read<int8_t>();
    case kU16: return in.read<uint16_t>();
    case kI16: return in.read<int16_t>();
    case kU32: return in.read<uint32_t>();
    case kI32: return in.read<int32_t>();
    case kF32: return in.read<float>();
    case kBool: return in.read<uint8_t>() != 0;
    case kU64: return in.read<uint64_t>();
    case kI64: return in.read<int64_t>();
    case kF64: return in.read<double>();
    default: refuse_damaged(in.path(), "the value at byte {} has the invalid type {}", in.position(), type);
  }
}

json read_array(HeaderCursor& in, GgufFile::Array& array) {
  array = {in.read<uint32_t>(), in.read<uint64_t>(), in.position()};
  if (array.item_type == kString) {
    in.require_room(array.count, sizeof(uint64_t));
    for (uint64_t i = 0; i < array.count; ++i) in.skip(in.read<uint64_t>());
    return fmt::format("(a list of {} strings)", array.count);
  }
  json items = json::array();
  if (array.count <= kLongestKeptValue) {
    for (uint64_t i = 0; i < array.count; ++i) items.push_back(read_number(in, array.item_type));
    return items;
  }
  read_number(in, array.item_type);  // The first item shows the size of the rest.
  const uint64_t item_bytes = in.position() - array.offset;
  in.require_room(array.count - 1, item_bytes);
  in.skip((array.count - 1) * item_bytes);
  return fmt::format("(a list of {} numbers)", array.count);
}

json read_scalar(HeaderCursor& in, uint32_t type) {
  if (type != kString) return read_number(in, type);
  const auto bytes = in.read<uint64_t>();
  if (bytes <= HeaderCursor::kBufferBytes) return std::string(in.take(bytes));  // Enough for a chat template.
  in.skip(bytes);
  return fmt::format("(a text of {} bytes)", bytes);
}

// By ggml's number for the type. The gaps are numbers that it has retired.
std::string ggml_type_name(uint32_t type) {
  static constexpr std::string_view kNames[] = {
      "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
      "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
      "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
      "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0",   "F8_E4M3"};
  const bool known = type < std::size(kNames) && !kNames[type].empty();
  return known ? std::string(kNames[type]) : fmt::format("number {}", type);
}

std::optional<Encoding> encoding_named(std::string_view name) {
  for (int i = 0; i < static_cast<int>(Encoding::affine); ++i) {
    if (WeightFormat{static_cast<Encoding>(i)}.name() == name) return static_cast<Encoding>(i);
  }
  return std::nullopt;
}

// The offset is left relative to the data, whose start is known only after the last entry.
RawTensor read_tensor_entry(HeaderCursor& in, const std::string& name, const std::shared_ptr<const File>& file) {
  const auto rank = in.read<uint32_t>();
  if (rank > limits::kTensorRank) refuse_damaged(in.path(), "tensor {} claims {} dimensions", printable(name), rank);
  RawTensor tensor;
  for (uint32_t i = 0; i < rank; ++i) tensor.shape.insert(tensor.shape.begin(), in.read<int64_t>());
  tensor.type = ggml_type_name(in.read<uint32_t>());
  tensor.encoding = encoding_named(tensor.type);
  tensor.extent = {file, in.read_count("bytes before tensor " + printable(name), limits::kFileOffset.most)};
  const uint64_t values = count_values(name, tensor);
  if (tensor.encoding) tensor.bytes = WeightFormat{*tensor.encoding}.row_bytes(values);
  return tensor;
}

void check_magic(HeaderCursor& in) {
  if (in.take(4) != "GGUF") {
    refuse(in.path(), "this is not a GGUF file; give a model's folder or its .gguf file, or download it again");
  }
  const auto version = in.read<uint32_t>();
  if (version == 3) return;
  refuse(in.path(), "this is {}, and gemlet reads little-endian GGUF version 3; download another conversion",
         version == 3 << 24 ? "a big-endian GGUF" : fmt::format("GGUF version {}", version));
}

GgufFile read_gguf(const fs::path& path) {
  GgufFile gguf = read_gguf_header(path);
  check_extents(*gguf.file, gguf.tensors);
  return gguf;
}

// The paths of all parts of the model that `gguf` is one of.
std::vector<fs::path> split_paths(const GgufFile& gguf) {
  const fs::path& path = gguf.file->path();
  const int count = gguf.metadata.integer("split.count", limits::kFileParts.or_zero(), 0);
  if (count <= 1) return {path};
  const int index = gguf.metadata.integer("split.no", {0, count - 1});
  std::vector<fs::path> paths = parts_of(path);
  if (std::ssize(paths) != count || paths[index] != path) {
    refuse(path, "this is part {0} of {1}, so its name must end in -{0:05}-of-{1:05}.gguf; rename it", index + 1,
           count);
  }
  return paths;
}

GgufFile read_part(const fs::path& path, int index, int count) {
  GgufFile part = read_gguf(path);
  part.metadata.integer("split.no", {index, index});
  part.metadata.integer("split.count", {count, count});
  return part;
}

const GgufFile::Array& find_array(const GgufFile& gguf, const std::string& key, ValueType type, const char* items) {
  const auto found = gguf.arrays.find(key);
  if (found == gguf.arrays.end() || found->second.item_type != type) {
    gguf.metadata.reject(key, fmt::format("it must be a list of {}", items));
  }
  return found->second;
}

}  // namespace

void GgufFile::for_each_string(const std::string& key, const std::function<void(std::string_view)>& visit) const {
  const Array& array = find_array(*this, key, kString, "strings");
  HeaderCursor in(*file, array.offset);
  for (uint64_t i = 0; i < array.count; ++i) visit(in.read_text());
}

std::vector<int32_t> GgufFile::read_int32s(const std::string& key) const {
  const Array& array = find_array(*this, key, kI32, "32-bit integers");
  std::vector<int32_t> values(array.count);
  file->read(array.offset, {reinterpret_cast<uint8_t*>(values.data()), values.size() * sizeof(int32_t)});
  return values;
}

GgufFile read_gguf_header(const fs::path& path) {
  const auto file = open_model_file(path);
  HeaderCursor in(*file, 0);
  check_magic(in);
  const uint64_t tensor_count = in.read_count("tensors", limits::kGgufTensors);
  const uint64_t key_count = in.read_count("keys", limits::kGgufKeys);

  json values = json::object();
  std::map<std::string, GgufFile::Array> arrays;
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string key(in.read_text());
    if (values.contains(key)) refuse_damaged(path, "its header has the key {} twice", printable(key));
    const auto type = in.read<uint32_t>();
    values[key] = type == kArray ? read_array(in, arrays[key]) : read_scalar(in, type);
  }
  GgufFile gguf{file, Metadata(path, std::move(values)), std::move(arrays)};

  for (uint64_t i = 0; i < tensor_count; ++i) {
    const std::string name(in.read_text());
    if (gguf.tensors.contains(name)) refuse_damaged(path, "its header lists tensor {} twice", printable(name));
    gguf.tensors[name] = read_tensor_entry(in, name, file);
  }
  const int alignment = gguf.metadata.integer("general.alignment", {1, 1 << 30}, 32);
  for (auto& [name, tensor] : gguf.tensors) {
    if (tensor.extent.offset % alignment != 0) {
      refuse_damaged(path, "tensor {} does not start at a multiple of {} bytes", printable(name), alignment);
    }
    tensor.extent.offset += round_up(in.position(), alignment);
  }
  return gguf;
}

GgufFile read_first_gguf(const fs::path& path) {
  GgufFile gguf = read_gguf(path);
  const std::vector<fs::path> paths = split_paths(gguf);
  if (paths.front() == path) return gguf;
  return read_part(paths.front(), 0, static_cast<int>(paths.size()));
}

RawTensors read_gguf_tensors(const GgufFile& first) {
  const std::vector<fs::path> paths = split_paths(first);
  const int count = static_cast<int>(paths.size());
  RawTensors tensors = first.tensors;
  for (int index = 1; index < count; ++index) add_tensors(tensors, read_part(paths[index], index, count).tensors);
  return tensors;
}

}  // namespace gemlet
