#include "checkpoint/safetensors/safetensors.h"

#include <algorithm>
#include <set>

#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> indexed_shards(const fs::path& index, bool of_towers = false) {
  const Metadata map = Metadata::read(index).section("weight_map");
  std::set<fs::path> shards;
  for (const std::string& tensor : map.keys()) {
    if (is_tower_tensor(tensor) == of_towers) shards.insert(path_beside(map, tensor));
  }
  if (shards.empty() && !of_towers) refuse_damaged(index, "its weight_map lists no text tensors");
  return shards;
}

// Every part of the series model-00001-of-0000N.safetensors, if any part is there.
std::set<fs::path> numbered_shards(const fs::path& folder) {
  std::set<fs::path> shards;
  for (const fs::path& file : files_in(folder, ".safetensors")) {
    if (!file.filename().string().starts_with("model-") || shards.contains(file)) continue;
    for (const fs::path& part : parts_of(file)) shards.insert(part);
  }
  return shards;
}

std::set<fs::path> find_shards(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_present(single)) return {single};
  std::set<fs::path> indexed = is_present(index) ? indexed_shards(index) : std::set<fs::path>{single};
  if (std::ranges::any_of(indexed, is_present)) return indexed;
  // MLX finds shards by their names, so a conversion works there even with its source's index or with none.
  const std::set<fs::path> numbered = numbered_shards(folder);
  return numbered.empty() ? indexed : numbered;
}

std::set<fs::path> find_tower_shards(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_present(single)) return {single};
  const bool is_indexed =
      is_present(index) && (std::ranges::any_of(indexed_shards(index, /*of_towers=*/true), is_present) ||
                            std::ranges::any_of(indexed_shards(index), is_present));
  return is_indexed ? indexed_shards(index, /*of_towers=*/true) : numbered_shards(folder);
}

RawTensors read_shards(const std::set<fs::path>& shards) {
  RawTensors tensors;
  for (const fs::path& shard : shards) add_tensors(tensors, read_safetensors(shard));
  return tensors;
}

}  // namespace

bool is_tower_tensor(std::string_view name) {
  return name.find("vision") != name.npos || name.find("audio") != name.npos;
}

uint64_t code_bytes(std::string_view type) {
  return type == "U32" || type == "I32" ? 4 : type == "U8" || type == "I8" || type == "F8_E4M3" ? 1 : 0;
}

void check_dtype(const std::string& name, RawTensor& tensor) {
  for (const Encoding encoding : {Encoding::f32, Encoding::f16, Encoding::bf16}) {
    if (tensor.type == WeightFormat{encoding}.name()) tensor.encoding = encoding;
  }
  const uint64_t size = tensor.encoding ? WeightFormat{*tensor.encoding}.row_bytes(1) : code_bytes(tensor.type);
  if (size == 0) return;
  const uint64_t bytes = size * count_values(name, tensor);
  if (bytes != tensor.bytes) {
    refuse_damaged(tensor.extent.file->path(), "its header gives tensor {} a size of {} bytes, but {} {} takes {}",
                   printable(name), tensor.bytes, tensor.type, printable(describe_shape(tensor.shape)), bytes);
  }
}

// The length of the header in 8 bytes, the header in JSON, then the data.
RawTensors read_safetensors_header(const fs::path& path) {
  const auto file = open_model_file(path);
  require_length(*file, 8, "the length of its header");
  const auto header_bytes = load_unaligned<uint64_t>(read_string(*file, 0, 8).data());
  if (header_bytes > limits::kJsonBytes) {
    refuse(path, "it claims a header of {} bytes, so it is damaged or not a safetensors file; download it again",
           header_bytes);
  }
  const uint64_t data_start = 8 + header_bytes;
  require_length(*file, data_start, "its header");
  const Metadata header = Metadata::parse(path, read_string(*file, 8, header_bytes));

  RawTensors tensors;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const Metadata entry = header.section(name);
    const std::vector<int64_t> span = entry.integers("data_offsets", limits::kFileOffset);
    if (span.size() != 2 || span[0] > span[1]) entry.reject("data_offsets", "it must be a start and an end");
    RawTensor& tensor = tensors[name] = {.type = entry.text("dtype"),
                                         .shape = entry.integers("shape", limits::kFileOffset),
                                         .extent = {file, data_start + span[0]},
                                         .bytes = static_cast<uint64_t>(span[1] - span[0])};
    check_dtype(name, tensor);
  }
  return tensors;
}

RawTensors read_safetensors(const fs::path& path) {
  RawTensors tensors = read_safetensors_header(path);
  if (!tensors.empty()) check_extents(*tensors.begin()->second.extent.file, tensors);
  return tensors;
}

RawTensors read_safetensors_folder(const fs::path& folder) { return read_shards(find_shards(folder)); }

RawTensors read_tower_shards(const fs::path& folder) { return read_shards(find_tower_shards(folder)); }

}  // namespace gemlet
