#include "checkpoint/checkpoint.h"

#include "checkpoint/gguf/gguf_model.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/safetensors/folder_model.h"

namespace gemlet {

Checkpoint open_checkpoint(const std::filesystem::path& path) {
  const ModelLocation model = locate_model(path);
  return model.is_gguf ? open_gguf_model(model.path) : open_folder_model(model.path);
}

}  // namespace gemlet
