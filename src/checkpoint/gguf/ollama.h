// Ollama's store of models, and the names that its converter gives to tensors. A store has two folders:
//
//   manifests/HOST/NAMESPACE/MODEL/TAG   JSON that lists a model's layers, each with a type and a hash
//   blobs/sha256-HASH                    a layer's contents
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/raw_tensor.h"

namespace gemlet {

struct OllamaModel {
  std::string name;                 // "MODEL:TAG", after "NAMESPACE/" unless it is from Ollama's own library.
  std::filesystem::path weights;    // A GGUF file, which may hold the towers too.
  std::filesystem::path projector;  // An mmproj, or empty.
  std::filesystem::path adapter;    // A LoRA in GGUF, or empty.
  bool is_from_hub = false;         // Pulled from huggingface.co.

  // What its Modelfile changes about an answer, in words: "system prompt", "temperature".
  std::vector<std::string> changes;
};

// Those that are GGUF files, by name. A manifest that cannot be read is left out, as the store is another program's.
std::vector<OllamaModel> read_ollama_store(const std::filesystem::path& store);

// The mmproj that goes with a file, if that is a blob in a store. Otherwise empty.
std::filesystem::path ollama_projector_of(const std::filesystem::path& weights);

// From a GGUF file that holds a model and its towers, the towers' tensors as an mmproj would name them.
RawTensors towers_from_ollama(const RawTensors& tensors);

}  // namespace gemlet
