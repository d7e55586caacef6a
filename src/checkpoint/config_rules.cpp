#include "checkpoint/config_rules.h"

#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

// The last layer of the same kind, sliding or full, among the first `owners`.
int find_donor(const std::filesystem::path& file, const Config& config, int borrower, int owners) {
  const LayerConfig& layer = config.layers[borrower];
  for (int index = owners - 1; index >= 0; --index) {
    const LayerConfig& donor = config.layers[index];
    if (donor.window != layer.window) continue;
    if (donor.head_dim == layer.head_dim && donor.kv_heads == layer.kv_heads) return index;
    refuse_damaged(file, "layer {} has {} KV heads of {} values, but borrows those of layer {}, which has {} of {}",
                   borrower, layer.kv_heads, layer.head_dim, index, donor.kv_heads, donor.head_dim);
  }
  refuse_damaged(file, "layer {} borrows its keys and values, but no layer of its kind computes any", borrower);
}

}  // namespace

void refuse_architecture(const std::filesystem::path& file, std::string_view name) {
  const std::string shown = printable(name);
  if (name.starts_with("gemma4") && (name.ends_with("assistant") || name.ends_with("mtp"))) {
    refuse(file, "this is a drafter ({}), which cannot run alone; give the Gemma 4 model that it drafts for", shown);
  }
  if (name == "clip") {
    refuse(file, "this is an mmproj file, which holds only image and audio towers; give the model's main GGUF file");
  }
  refuse(file, "the architecture is {}, and gemlet runs only Gemma 4 and EmbeddingGemma 2; {}", shown, kReadableKinds);
}

void make_embedding_model(const std::filesystem::path& file, Config& config, int embedding_size) {
  if (config.kv_owner_count() < config.layer_count() || config.experts > 0 ||
      std::ranges::any_of(config.layers, &LayerConfig::values_from_keys)) {
    refuse(file,
           "an EmbeddingGemma 2 has no experts, shared keys or values made from keys, but these settings call for "
           "some; use the model as it was published");
  }
  constexpr int kTrainedContext = 8192;  // Only the model card says so: config.json has the chat models' 262,144.
  config.two_way = true;
  config.per_layer_table = false;
  config.embedding_size = embedding_size;
  config.max_context = std::min(config.max_context, kTrainedContext);
  for (LayerConfig& layer : config.layers) layer.window += layer.window > 0 ? 1 : 0;
}

void link_layers(const std::filesystem::path& file, Config& config, int borrowers) {
  const int owners = config.layer_count() - borrowers;
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerConfig& layer = config.layers[index];
    if (config.heads % layer.kv_heads != 0) {
      refuse_damaged(file, "the {} query heads of layer {} do not divide among its {} KV heads", config.heads, index,
                     layer.kv_heads);
    }
    layer.kv_donor = index < owners ? index : find_donor(file, config, index, owners);
  }
  if (config.experts_per_token > config.experts) {
    refuse_damaged(file, "a token is to use {} of only {} experts", config.experts_per_token, config.experts);
  }
}

void read_sampling(const Metadata& settings, const SamplingKeys& keys, GenerationDefaults& defaults) {
  const auto update = [&](float& value, std::string_view key, double least, double most) {
    value = static_cast<float>(settings.number(key, least, most, value));
  };
  update(defaults.temperature, keys.temperature, 0, 100);
  update(defaults.top_p, keys.top_p, 0, 1);
  update(defaults.min_p, keys.min_p, 0, 1);
  update(defaults.repeat_penalty, keys.repeat_penalty, 0.01, 100);
  // Some engines write -1 for no limit, others 0.
  defaults.top_k = std::max(0, settings.integer(keys.top_k, {-1, limits::kVocabulary.most}, defaults.top_k));
}

std::vector<int32_t> read_token_ids(const Metadata& settings, std::string_view key, const Config& config) {
  std::vector<int32_t> ids;
  for (const int64_t id : settings.integers(key, {-1, UINT32_MAX})) {
    if (id >= 0 && id < config.vocabulary_size) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

}  // namespace gemlet
