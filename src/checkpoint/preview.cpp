#include "checkpoint/preview.h"

#include <optional>

#include "checkpoint/assistant.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/gguf/gguf_model.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_tensors.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/safetensors/config_json.h"
#include "checkpoint/safetensors/safetensors.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// Nothing if the header is longer than what has arrived, or damaged, which the file's hash or its reader will report.
template <class Header>
std::optional<Header> try_header(Header (*read)(const fs::path&), const fs::path& start) {
  try {
    return read(start);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string architecture_of(const fs::path& model) {
  std::error_code ignored;
  return fs::is_directory(model, ignored) ? Metadata::read(model / "config.json").text("model_type", "")
                                          : read_gguf_header(model).metadata.text("general.architecture", "");
}

void require_drafter(const fs::path& file, const std::string& architecture) {
  if (is_assistant_architecture(architecture)) return;
  refuse(file, "the architecture is {}, which is not a drafter's; use the model's own assistant, or --draft lookup",
         printable(architecture));
}

void preview_config(const fs::path& file, bool drafter) {
  const Metadata root = Metadata::read(file);
  if (drafter) require_drafter(file, root.text("model_type"));
  if (!is_assistant_architecture(root.text("model_type"))) read_config_json(root);
  read_quantization(root);
}

void preview_gguf(const GgufFile& gguf, bool drafter) {
  // Only the first part of a split file has the keys.
  if (const std::string architecture = gguf.metadata.text("general.architecture", ""); !architecture.empty()) {
    if (drafter) require_drafter(gguf.file->path(), architecture);
    if (!is_assistant_architecture(architecture)) check_gguf_keys(gguf.metadata);
  }
  for (const auto& [name, tensor] : gguf.tensors) {
    if (name.starts_with("blk.") || name.ends_with("token_embd.weight")) require_readable_type(name, tensor);
  }
}

void preview_safetensors(const RawTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with("_proj.weight") && !is_tower_tensor(name) && code_bytes(tensor.type) == 0) {
      require_readable_type(name, tensor);
    }
  }
}

}  // namespace

void check_preview(const fs::path& start, std::string_view name, bool drafter) {
  if (name.ends_with(".gguf")) {
    if (const auto gguf = try_header(read_gguf_header, start)) preview_gguf(*gguf, drafter);
  } else if (name.ends_with(".safetensors")) {
    if (const auto tensors = try_header(read_safetensors_header, start)) preview_safetensors(*tensors);
  } else {
    preview_config(start, drafter);
  }
}

bool holds_drafter(const fs::path& model) { return is_assistant_architecture(architecture_of(model)); }

bool holds_gemma_4(const fs::path& model) {
  const std::string name = try_header(architecture_of, model).value_or("");
  return name.starts_with("gemma4") || name == "gemma-embedding2" || name == "embedding_gemma2";
}

}  // namespace gemlet
