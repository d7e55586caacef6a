// Puts the input in place of one file of a valid model, and opens that. The file is kFuzzedFile, and the valid
// forms of it are the seeds, so no corpus is needed.
#include "checkpoint/promises.h"
#include "checkpoint/safetensors/expert_file.h"
#include "checkpoint/samples.h"
#include "checkpoint/tower_samples.h"

extern const char* const kFuzzedFile;  // Each fuzzer is linked with its own.

namespace gemlet {
namespace {

const std::string kFile = kFuzzedFile;

// The other files are those of the first.
std::vector<Files> valid_models() {
  if (kFile == "model.gguf") return {draft_gguf().files(), draft_gguf({.experts = 0, .k_eq_v = false}).files()};
  if (kFile == "bin/layer_01.bin") return {draft_mlx().split_directory(1), draft_safetensors().split_directory(16384)};
  if (kFile == "mmproj.gguf") return {{{kFile, draft_mmproj().bytes()}}};
  if (kFile == "vision.safetensors") {
    return {{{kFile, safetensors_file(draft_towers())}}, {{kFile, safetensors_file(draft_embedders())}}};
  }
  if (kFile == "adapter_model.safetensors") {
    return {{{kFile, safetensors_file(draft_peft())}, {"adapter_config.json", R"({"alpha_pattern": {"q_proj": 2}})"}}};
  }
  if (kFile == "tokenizer.json") {
    json joined = draft_tokenizer();
    joined["model"]["merges"] = {"\n \n", "▁ \n"};
    return {{{kFile, draft_tokenizer().dump()}}, {{kFile, joined.dump(1, ' ', true)}}};
  }
  FolderDraft resaved = draft_safetensors();
  resaved.config["text_config"]["per_layer_config"] = json::parse(
      R"({"00": {"head_dim": 64, "num_key_value_heads": 1}, "02": {"head_dim": 64, "num_key_value_heads": 1}})");
  resaved.config["generation_config"] = json::parse(R"({"top_k": 4, "top_p": 0.5, "suppress_tokens": [3]})");
  return {draft_mlx().files(), resaved.files(), draft_compressed().files()};
}

// A seed is the part of a file that is parsed. The weights after it are put back as a hole.
std::string seed_from(const std::string& file) {
  if (kFile == "model.gguf") return file.substr(0, file.rfind(raw(1e30F)) + 4);  // rope_freqs is read as well.
  if (kFile == "mmproj.gguf") return file.substr(0, file.find_last_not_of('\0') + 1);
  if (kFile.ends_with(".safetensors")) return file.substr(8, file.find("]}}") + 3 - 8);
  return file.substr(0, file.find('\0'));
}

void write_input(const TemporaryFolder& folder, std::string input) {
  if (const uint64_t size = input.size(); kFile.ends_with(".safetensors") && input.starts_with('{')) {
    input.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  }
  const bool truncated = kFile.ends_with(".json") || input.size() % 16 == 15;
  const std::filesystem::path path = folder.write(kFile, input);
  if (!truncated) std::filesystem::resize_file(path, input.size() + (1 << 20));
}

const TemporaryFolder& model_folder() {
  static const TemporaryFolder folder;
  return folder;
}

// Most inputs fail here, which is far quicker than after the model's other files.
bool passes_alone() {
  try {
    if (kFile == "bin/layer_01.bin") read_expert_file(model_folder().path() / kFile, "", 1, Sample().experts);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Whether the input was accepted.
bool open_with(const std::string& input) {
  write_input(model_folder(), input);
  if (kFile == "mmproj.gguf" || kFile == "vision.safetensors") {
    const auto read = [](const std::filesystem::path& folder) {
      return open_towers({.path = folder, .config = {.hidden_size = Sample().hidden}});
    };
    return reads_soundly(read, model_folder().path());
  }
  if (kFile == "adapter_model.safetensors") {
    static const Checkpoint kBase = open_checkpoint(write_files(TemporaryFolder(), draft_safetensors().files()));
    return reads_soundly([](const auto& folder) { return open_adapter(folder, kBase); }, model_folder().path());
  }
  if (!passes_alone()) return false;
  const bool has_vocabulary = kFile == "tokenizer.json" || kFile == "model.gguf";
  const bool read = has_vocabulary && reads_soundly(read_vocabulary, model_folder().path());
  return kFile == "tokenizer.json" ? read : reads_soundly(open_checkpoint, model_folder().path());
}

}  // namespace
}  // namespace gemlet

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace gemlet;
  const std::vector<Files> models = valid_models();
  write_files(model_folder(), models.front());
  static std::string flag;
  for (int number = 0; const Files& model : models) {
    const std::string seed = seed_from(model.at(kFile));
    GEMLET_PROMISE(open_with(seed));
    flag += (flag.empty() ? "-seed_inputs=" : ",") + model_folder().write(std::to_string(number++), seed).string();
  }
  static std::vector<char*> arguments(*argv, *argv + *argc + 1);
  arguments.insert(arguments.begin() + 1, flag.data());
  *argv = arguments.data();
  ++*argc;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gemlet::open_with({reinterpret_cast<const char*>(data), size});
  return 0;
}
