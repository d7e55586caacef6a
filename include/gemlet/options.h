#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace gemlet {

enum class Device { automatic, cpu, cuda, vulkan };

// Asked often during long work, which ends soon after it returns true.
using StopCheck = std::function<bool()>;

// How a model is to use the machine. A number left at 0 is chosen by the engine.
struct Options {
  Device device = Device::automatic;
  std::string isa = "auto";  // The CPU kernels, by the names of `--isa`.
  int threads = 0;           // By default, the cores that the process may use.
  uint64_t memory = 0;       // Bytes for the whole process. By default, what the machine or its cgroup has free.
  uint64_t gpu_memory = 0;   // By default, what the card has free.
  int context = 0;           // Tokens of prompt and answer together. By default, the longest that fits.
  int prefill_chunk = 0;     // Prompt tokens in one pass through the layers.
  int expert_slots = 0;      // Stream the experts through a pool of this many, even if all would fit.
  StopCheck should_stop;     // For loading, which then throws a `cancelled` error.

  int parallel = 1;              // The most requests that are served together; 0 for what suits the device.
  uint64_t reserved_memory = 0;  // Bytes of `memory` that are left to the caller, such as a server's buffers.

  // Bits for cached keys and values: 16, 8, 4, "mixed", or the path of a kv_config.json.
  std::string kv = "16";

  // Speculative decoding: "auto" (an assistant if the model has one, else lookup), "off", "lookup", or the path of an
  // assistant. It never changes an answer.
  std::string draft = "auto";
  std::filesystem::path assistant;  // The one for "auto" to use, if it is not beside the model.
  int draft_depth = 0;              // Drafts in every round, up to 7. By default, as many as pay.

  // Spend memory on being able to go back to earlier prompts. A program that makes one request has no use for that.
  bool keep_prompts = true;

  std::filesystem::path cache_dir;               // Where prompts that were read are kept for later runs.
  uint64_t cache_dir_bytes = uint64_t{8} << 30;  // Past this, those that were used longest ago are deleted.

  std::filesystem::path media;         // A folder or an mmproj file with the towers, if they are not beside the model.
  std::filesystem::path vision_model;  // An ONNX file to use in place of the vision tower.

  // "auto" refuses chats if the checkpoint's template is not in Gemma's format. "gemma" uses that format all the same.
  std::string chat_template = "auto";

  // LoRA adapters, each a folder from PEFT or mlx-lm, or a GGUF file. Request::lora chooses among them.
  std::filesystem::path lora;  // The one for whatever makes no choice.
  std::map<std::string, std::filesystem::path> named_loras;

  // Beside a GPU with memory of its own, leave the last so many layers of a dense model to the CPU, even if all would
  // fit.
  int cpu_layers = 0;

  // Where a GPU and the CPU share a model, divide the work the same way each time. Otherwise timing and spare memory
  // decide, which is quicker but changes how results are rounded. A request with a seed does this by itself.
  bool reproducible = false;
};

}  // namespace gemlet
