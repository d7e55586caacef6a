#pragma once

#include <filesystem>

#include "checkpoint/raw_tensor.h"

namespace gemlet {

// The tensors of one safetensors file, of whatever types.
RawTensors read_safetensors(const std::filesystem::path& path);
RawTensors read_safetensors_header(const std::filesystem::path& path);  // The data need not be there yet.

// The tensors of a folder's model.safetensors, or else of its shards.
RawTensors read_safetensors_folder(const std::filesystem::path& folder);

// The tensors of those files of the folder's model that may hold a tower. None if it has no such files.
RawTensors read_tower_shards(const std::filesystem::path& folder);

bool is_tower_tensor(std::string_view name);

// The size of one element, if quantisers keep their codes in this safetensors dtype. Otherwise 0.
uint64_t code_bytes(std::string_view type);

// Sets the encoding of a tensor whose type is a safetensors dtype, and checks its size against its shape.
void check_dtype(const std::string& name, RawTensor& tensor);

}  // namespace gemlet
