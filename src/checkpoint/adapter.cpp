#include "checkpoint/adapter.h"

#include <algorithm>

#include "checkpoint/adapter_settings.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/model_tensors.h"
#include "checkpoint/safetensors/safetensors.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAdapterConfig = "adapter_config.json";

// Pairs the tensors of an adapter's file, and finds the matrix that each pair changes.
class FactorFinder {
 public:
  FactorFinder(const Checkpoint& base, AdapterLayout layout) : base_(base), layout_(std::move(layout)) {
    Checkpoint named{.config = base.config};
    const auto note_names = [&](const TensorSpec& spec) {
      from_gguf_[spec.gguf_name] = spec.name;
      return StoredTensor{};
    };
    collect_tensors({[](const TensorSpec& spec) { return spec.shape.size() == 3; }, note_names}, named);
  }

  Adapter find(const fs::path& path, const RawTensors& tensors) const {
    if (tensors.empty()) refuse(path, "the adapter has no tensors");
    Adapter adapter{tensors.begin()->second.extent.file};
    for (const auto& [name, tensor] : tensors) {
      const bool is_a = name.ends_with(layout_.a_suffix);
      if (!is_a && !name.ends_with(layout_.b_suffix))
        refuse_tensor(name, tensor, "it is not a LoRA factor of a matrix");
      const std::string module = name.substr(0, name.size() - layout_.a_suffix.size());
      const auto other = tensors.find(module + std::string(is_a ? layout_.b_suffix : layout_.a_suffix));
      if (other == tensors.end()) refuse_tensor(name, tensor, "its other factor is missing");
      if (is_a) add(module, tensor, other->second, adapter);
    }
    return adapter;
  }

 private:
  void add(const std::string& module, const RawTensor& a, const RawTensor& b, Adapter& adapter) const {
    const std::string name = name_in_base(module);
    if (is_never_run(name)) return;
    const auto matrix = base_.tensors.find(name);
    const bool is_in_layers =
        (name.starts_with("layers.") || name.starts_with("blk.") || name == "per_layer_model_projection") &&
        name.find(".experts") == name.npos && name.find("_exps") == name.npos;
    const bool is_adaptable = is_in_layers && matrix != base_.tensors.end() && matrix->second.rows > 1 &&
                              a.shape.size() == 2 && b.shape.size() == 2;
    if (!is_adaptable) {
      if (is_untrained(module, b)) return;
      if (is_in_layers && matrix == base_.tensors.end())
        refuse_size(adapter, fmt::format("the model has no {}", printable(name)));
      refuse_tensor(module, a, "only the text model's attention, dense MLP, router and per-layer inputs take factors");
    }
    LoraFactors factors{as_matrix(module, a), as_matrix(module, b), layout_.transposed};
    const int rank = factors.rank();
    if (factors.outputs() != matrix->second.rows || factors.inputs() != matrix->second.cols ||
        rank != (factors.transposed ? factors.b.rows : factors.b.cols)) {
      refuse_size(adapter, fmt::format("the factors of {} are {} and {}, but the matrix is [{}, {}]", name,
                                       describe_shape(a.shape), describe_shape(b.shape), matrix->second.rows,
                                       matrix->second.cols));
    }
    if (rank > limits::kAdapterRank) refuse_tensor(module, a, fmt::format("its rank is over {}", limits::kAdapterRank));
    factors.scale = static_cast<float>(layout_.scale(module, rank));
    if (!adapter.matrices.emplace(name, factors).second) refuse_tensor(module, a, "its matrix has other factors too");
  }

  std::string name_in_base(const std::string& module) const {
    if (const auto found = from_gguf_.find(module + ".weight"); found != from_gguf_.end()) return found->second;
    std::string_view name = module;
    for (const std::string_view wrapper : {"base_model.model.", "model.", "language_model.", "model."}) {
      if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());
    }
    return std::string(name);
  }

  // Layers that borrow their keys and values may carry projections for them all the same.
  bool is_never_run(const std::string& name) const {
    for (int layer = base_.config.kv_owner_count(); layer < base_.config.layer_count(); ++layer) {
      for (const char part : {'k', 'v'}) {
        if (name == fmt::format("layers.{}.self_attn.{}_proj", layer, part) ||
            name == fmt::format("blk.{}.attn_{}", layer, part)) {
          return true;
        }
      }
    }
    return false;
  }

  // B starts as zeros, and stays so in a module that training never reached, as in a tower beside text.
  static bool is_untrained(const std::string& module, const RawTensor& b) {
    const StoredTensor stored = as_matrix(module, b);
    for (int row = 0; row < stored.rows; ++row) {
      if (std::ranges::count(stored.slice_rows(row, 1).read_values(), 0.0F) < stored.cols) return false;
    }
    return true;
  }

  static StoredTensor as_matrix(const std::string& module, const RawTensor& factor) {
    const WeightFormat format{require_readable_type(module, factor)};
    const auto count = static_cast<int64_t>(count_values(module, factor));
    const int64_t cols = factor.shape.empty() ? 0 : factor.shape.back();
    if (count == 0 || cols == 0 || cols > limits::kVocabulary.most || count / cols > limits::kVocabulary.most ||
        cols % format.block_values() != 0) {
      refuse_tensor(module, factor, fmt::format("a factor has the shape {}", printable(describe_shape(factor.shape))));
    }
    return {format, 1, static_cast<int>(count / cols), static_cast<int>(cols), factor.extent};
  }

  [[noreturn]] static void refuse_size(const Adapter& adapter, std::string_view mismatch) {
    refuse(adapter.file->path(), "{}; give -m the size of Gemma 4 that the adapter was trained on", mismatch);
  }

  [[noreturn]] static void refuse_tensor(const std::string& name, const RawTensor& tensor, std::string_view reason) {
    refuse(tensor.extent.file->path(), "gemlet cannot apply {}, as {}; merge this adapter into its model instead",
           printable(name), reason);
  }

  const Checkpoint& base_;
  AdapterLayout layout_;
  std::map<std::string, std::string> from_gguf_;
};

// llama.cpp's converter writes its result into the adapter's folder.
bool is_adapter_gguf(const fs::path& file) {
  return read_gguf_header(file).metadata.text("general.type", "") == "adapter";
}

bool is_pefts(const Metadata& config) { return !config.has("lora_parameters"); }

// `weights` is empty for the usual file.
Adapter open_adapter_folder(const fs::path& folder, fs::path weights, const Checkpoint& base) {
  if (!is_present(folder / kAdapterConfig)) {
    refuse(folder, "there is no {}; an adapter is a folder from PEFT or mlx-lm, or a GGUF file", kAdapterConfig);
  }
  const Metadata config = Metadata::read(folder / kAdapterConfig);
  if (config.has("rank") && !config.has("peft_type") && is_pefts(config)) {
    refuse(folder,
           "this adapter is in the layout of an old mlx-vlm, which gemlet does not read; fuse it into its model");
  }
  const FactorFinder finder(base, is_pefts(config) ? read_peft_layout(config) : read_mlx_layout(config));
  if (weights.empty()) weights = folder / (is_pefts(config) ? "adapter_model.safetensors" : "adapters.safetensors");
  if (const fs::path pickle = folder / "adapter_model.bin"; !is_present(weights) && is_present(pickle)) {
    refuse(pickle, "gemlet reads no pickles; save the adapter again with safe_serialization=True");
  }
  Adapter adapter = finder.find(weights, read_safetensors(weights));
  adapter.chat_template = read_chat_template(folder);
  return adapter;
}

}  // namespace

Adapter open_adapter(const fs::path& path, const Checkpoint& base) {
  if (!is_present(path)) refuse(path, "there is no such file or folder; give an adapter's folder or its .gguf file");
  if (base.config.embeds()) refuse(path, "an embedding model takes no adapter; merge it into the model instead");
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return open_adapter_folder(path, {}, base);
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (path.filename() == kAdapterConfig || path.extension() == ".bin") return open_adapter_folder(folder, {}, base);
  if (path.extension() == ".safetensors") return open_adapter_folder(folder, path, base);
  const GgufFile gguf = read_first_gguf(path);
  return FactorFinder(base, read_gguf_layout(gguf.metadata)).find(path, read_gguf_tensors(gguf));
}

bool is_adapter_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path / kAdapterConfig, ignored) &&
         std::ranges::all_of(files_in(path, ".gguf"), is_adapter_gguf) &&
         std::ranges::none_of(files_in(path, ".safetensors"),
                              [](const fs::path& file) { return file.filename().string().starts_with("model"); });
}

std::string read_base_name(const fs::path& folder) {
  const Metadata config = Metadata::read(folder / kAdapterConfig);
  std::string name = config.text(is_pefts(config) ? "base_model_name_or_path" : "model", "");
  if (name.empty()) refuse(folder, "this adapter does not name its model; give that to -m, and the adapter to --lora");
  return name;
}

}  // namespace gemlet
