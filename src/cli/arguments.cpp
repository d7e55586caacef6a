#include "cli/arguments.h"

#include <limits>

#include "base/encoding/text_decoder.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/input.h"
#include "cli/misplaced.h"
#include "gemlet/limits.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr float kLargestFactor = 1000;
constexpr uint64_t kLargestSchemaFile = 16 * kMiB;

void parse_image_size(const std::string& text, Arguments& arguments) {
  const char* const end = text.data() + text.size();
  const auto height = std::from_chars(text.data(), end, arguments.image_height);
  const bool has_x = height.ptr != end && (*height.ptr == 'x' || *height.ptr == 'X');
  if (!has_x || std::from_chars(height.ptr + 1, end, arguments.image_width).ptr != end || arguments.image_height <= 0 ||
      arguments.image_width <= 0) {
    fail(ErrorKind::usage, "--image-size takes a height and a width, such as 336x480, not '{}'", text);
  }
}

std::string read_schema(const std::string& path) {
  std::error_code ignored;
  if (trim(path).starts_with('{') && !std::filesystem::exists(path, ignored)) {
    fail(ErrorKind::usage, "--schema takes a file, not the JSON itself; save the schema, and give its path");
  }
  std::string schema = read_text_file(path, kLargestSchemaFile);
  if (trim(schema).empty()) fail(ErrorKind::usage, "{} is empty; a schema that allows any JSON is {{}}", path);
  return schema;
}

std::string read_system(const std::string& given) {
  if (names_a_file(given)) {
    fail(ErrorKind::usage, R"text(--system takes the instructions, not a file's name; write --system "$(cat {})")text",
         given);
  }
  return text_argument(given, "--system");
}

}  // namespace

void add_model(Flags& flags, Arguments& arguments, const std::string& name) {
  flags.text(name, "MODEL", arguments.model,
             fmt::format("A folder, a .gguf file, owner/repo[:quant], demo (a toy), or one of {} (default {})",
                         list_short_names(), arguments.model));
}

void add_json(Flags& flags, Arguments& arguments) { flags.toggle("--json", arguments.json, "Print one JSON object"); }

void add_machine(Flags& flags, Options& options, Loras loras) {
  const auto set_device = [&options](const std::string& name) {
    options.device = name == "cpu"      ? Device::cpu
                     : name == "cuda"   ? Device::cuda
                     : name == "vulkan" ? Device::vulkan
                                        : Device::automatic;
  };
  flags.heading("Machine");
  flags.choice("--device", {"auto", "cpu", "cuda", "vulkan"}, "Where to compute (default auto)", set_device);
  flags.text("--isa", "NAME", options.isa,
             "CPU kernels: auto, avx512-vnni, avx512, avx-vnni, avx2, neon-i8mm, neon-dot, neon or plain");
  flags.number("--threads", options.threads, 1, kMostThreads, "Threads (default: one for each core)");
  flags.size("--memory", options.memory, "Limit for the whole process, such as 2G (default: what is free)");
  flags.size("--gpu-memory", options.gpu_memory, "Limit on the GPU (default: what is free)");
  flags.tokens("--context", options.context,
               "Tokens of prompt and answer together, such as 8k (default: the most that fit)");
  flags.number("--prefill-chunk", options.prefill_chunk, 1, kLargestCount, "Prompt tokens in one pass of the layers");
  flags.number("--expert-slots", options.expert_slots, 1, kLargestCount, "Stream experts through a cache of this many");
  flags.number("--cpu-layers", options.cpu_layers, 1, kLargestCount,
               "Layers that a GPU leaves to the CPU (default: those that do not fit)");
  flags.toggle("--reproducible", options.reproducible, "Always divide work between GPU and CPU alike, as --seed does");
  flags.text("--kv", "16|8|4|mixed|FILE", options.kv, "Bits for each cached key and value (default 16)");
  flags.text("--cache-dir", "DIR", options.cache_dir, "Keep the prompts that were read, for later runs");
  flags.size("--cache-size", options.cache_dir_bytes, "Limit for that folder (default 8G)");
  flags.text("--draft", "auto|off|lookup|MODEL", options.draft, "Speculative decoding (default auto)");
  flags.number("--draft-depth", options.draft_depth, 1, 7, "Drafts in every round (default: as many as pay)");
  add_lora(flags, options, loras);
  flags.text("--media", "PATH", options.media, "A folder or mmproj file with the towers, if not beside the model");
  flags.text("--vision-model", "FILE", options.vision_model, "An ONNX file to use in place of the vision tower");
  flags.text("--chat-template", "auto|gemma", options.chat_template,
             "gemma uses Gemma's format even if the model has another template");
}

void add_media(Flags& flags, Arguments& arguments) {
  const auto add_kind = [&](const std::string& name, MediaKind kind, const std::string& what) {
    flags.repeated(name, "FILE", what + " to put before the text; may be repeated",
                   [&arguments, kind](const std::string& path) {
                     arguments.media.push_back({kind, path});
                   });
  };
  std::vector<std::string> budgets;
  for (const int tokens : kImageTokenBudgets) budgets.push_back(std::to_string(tokens));

  add_kind("--image", MediaKind::image, "A picture or a PDF");
  add_kind("--audio", MediaKind::audio, "A sound");
  add_kind("--video", MediaKind::video, "A film");
  flags.choice("--image-tokens", budgets, "The most tokens for a picture (usually 280)",
               [&arguments](const std::string& count) { arguments.image_tokens = std::stoi(count); });
  flags.value("--image-size", "HxW", "Resize pictures to exactly this, in multiples of 48 pixels",
              [&arguments](const std::string& size) { parse_image_size(size, arguments); });
}

void add_instructions(Flags& flags, Arguments& arguments) {
  flags.value("--system", "TEXT", "Instructions for the model",
              [&arguments](const std::string& given) { arguments.system = read_system(given); });
  flags.toggle("--think", arguments.think, "Let the model reason before it answers");
}

void add_chat_format(Flags& flags, Arguments& arguments) {
  flags.heading("Prompt");
  add_instructions(flags, arguments);
  add_media(flags, arguments);
}

void add_prompt(Flags& flags, Arguments& arguments) {
  flags.text("prompt", "TEXT", arguments.prompt, "In quotes. Any text on stdin comes before it");
  add_chat_format(flags, arguments);
  flags.toggle("--raw", arguments.raw, "Continue the text as it is, with no chat format");
  flags.text("--ids", "2,9259", arguments.ids, "Read exactly these tokens");
  flags.toggle("--stdin", arguments.wait_for_stdin, "Read stdin even if it is a terminal");
  flags.toggle("--no-stdin", arguments.no_stdin, "Do not read stdin, or wait for it");
  flags.exclude("--no-stdin", {"--stdin"});
  flags.exclude("--raw", {"--system", "--think"});
  flags.exclude("--ids", {"--system", "--think", "prompt", "--stdin", "--image", "--audio", "--video"});
}

void add_sampling(Flags& flags, Request& request) {
  Sampling& sampling = request.sampling;
  flags.heading("Sampling (defaults come from the checkpoint)");
  flags.number("--max-tokens", request.max_tokens, 0, kLargestCount, "End the answer after this many tokens");
  flags.number("--temperature", sampling.temperature, 0.0F, kLargestFactor, "0 always takes the likeliest token");
  flags.number("--top-k", sampling.top_k, 0, kLargestCount, "Keep this many of the likeliest tokens; 0 for all");
  flags.number("--top-p", sampling.top_p, 0.0F, 1.0F, "Keep the likeliest tokens up to this total probability");
  flags.number("--min-p", sampling.min_p, 0.0F, 1.0F, "Drop tokens below this share of the top probability");
  flags.number("--repeat-penalty", sampling.repeat_penalty, 1 / kLargestFactor, kLargestFactor,
               "Make recent tokens less likely; 1 for no change");
  flags.number("--repeat-window", sampling.repeat_window, 0, kLargestCount, "How many tokens are recent (default 64)");
  flags.number("--seed", sampling.seed, uint64_t{0}, std::numeric_limits<uint64_t>::max(),
               "Makes the answer repeatable");
  flags.repeated("--stop", "TEXT", "End the answer before this text; may be repeated",
                 [&request](const std::string& text) { request.stop.push_back(exact_argument(text, "--stop")); });
  flags.toggle("--ignore-eos", request.ignore_eos, "Write exactly --max-tokens tokens");
  flags.value("--schema", "FILE", "A JSON Schema that the answer must fit",
              [&request](const std::string& path) { request.schema = read_schema(path); });
}

}  // namespace gemlet::cli
