#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "gemlet/options.h"

namespace gemlet {

struct NamedBytes {
  std::string name;
  uint64_t bytes = 0;
};

// What a model is, and how an Engine with the same options would spend its memory.
struct ModelReport {
  std::string container;  // "safetensors", "MLX", "GGUF" or "split directory"
  uint64_t parameters = 0;
  std::vector<NamedBytes> formats;  // The text model's weights, largest first.
  int layers = 0;
  int full_attention_layers = 0;
  int kv_shared_layers = 0;
  int sliding_window = 0;
  int hidden_size = 0;
  int vocabulary_size = 0;
  int max_context = 0;
  int experts = 0;  // Per layer.
  int experts_per_token = 0;

  std::string device;  // "cpu", "cuda" or "vulkan"
  uint64_t budget_bytes = 0;
  std::string budget_source;      // Such as "--memory", "free in the cgroup" or "free on this machine".
  uint64_t minimum_bytes = 0;     // The smallest budget that would work with these options.
  std::vector<NamedBytes> items;  // With the context full. They add up to the budget at most.
  int context = 0;
  int prefill_chunk = 0;
  std::optional<int> expert_slots;  // With an empty context; unset when nothing streams.
  std::string refusal;              // Why an Engine would not start; empty if it would.

  int embedding_size = 0;  // 0 for a model that generates.

  int parallel = 0;
  bool sees = false;          // It has a tower for pictures that can be opened,
  bool hears = false;         // or one for sounds.
  uint64_t loaded_bytes = 0;  // What it holds while it is idle, beyond what the process needs for any model.
  uint64_t peak_bytes = 0;    // The least with which the process can run it with the context full.

  bool uses_gpu_memory = false;  // The plan is for a card's own memory, and not the host's.

  // What such a card leaves in the host's memory: the last layers of a dense model, or the experts of the first layers.
  int cpu_layers = 0;
  int host_expert_layers = 0;
  uint64_t host_weight_bytes = 0;
};

// Reads headers only.
ModelReport inspect(const std::filesystem::path& model, const Options& options = {});

}  // namespace gemlet
