// Shows the Python tests what the readers make of a file.
//
//   checkpoint_probe describe MODEL      the config, the generation defaults and the tensors, as JSON
//   checkpoint_probe values MODEL        every tensor as float32, in the order of their names
//   checkpoint_probe vocabulary MODEL    the pieces, merges and markers, as JSON
//   checkpoint_probe gguf FILE           the matrix "x" of any GGUF file as float32
//   checkpoint_probe mlx FILE COLS       the quantised module "x" of any safetensors file as float32

#include <cstdio>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/vocabulary.h"
#include "gemlet/error.h"

namespace gemlet {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerConfig, window, head_dim, kv_heads, rope_base, rotated_pairs, values_from_keys,
                                   kv_donor, mlp_width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Config, vocabulary_size, hidden_size, heads, max_context, rms_epsilon, logit_cap,
                                   value_norm, per_layer_width, experts, experts_per_token, expert_width, layers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GenerationDefaults, temperature, top_k, top_p, min_p, repeat_penalty, stop_ids,
                                   suppressed_ids)

namespace {

void print_values(const StoredTensor& tensor) {
  for (int expert = 0; expert < tensor.count; ++expert) {
    const std::vector<float> values = tensor.expert(expert).read_values();
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
  }
}

json describe(const Checkpoint& checkpoint) {
  json all = {
      {"container", checkpoint.container}, {"config", checkpoint.config}, {"generation", checkpoint.generation}};
  for (const auto& [name, tensor] : checkpoint.tensors) {
    all["tensors"][name] = {{"format", tensor.format.name()}, {"shape", {tensor.count, tensor.rows, tensor.cols}}};
  }
  return all;
}

json describe(const Vocabulary& vocabulary) {
  const auto to_json = [](const StringList& list) {
    json strings = json::array();
    for (size_t i = 0; i < list.size(); ++i) strings.push_back(list[i]);
    return strings;
  };
  json markers = json::array();
  for (const AddedToken& token : vocabulary.added_tokens) markers.push_back(token.id);
  return {{"pieces", to_json(vocabulary.pieces)},
          {"lefts", to_json(vocabulary.merge_lefts)},
          {"rights", to_json(vocabulary.merge_rights)},
          {"markers", markers}};
}

void run(const std::vector<std::string>& arguments) {
  const std::string& command = arguments.at(0);
  const std::filesystem::path path = arguments.at(1);
  if (command == "describe") {
    std::puts(describe(open_checkpoint(path)).dump().c_str());
  } else if (command == "values") {
    for (const auto& [name, tensor] : open_checkpoint(path).tensors) print_values(tensor);
  } else if (command == "vocabulary") {
    std::puts(describe(read_vocabulary(path)).dump().c_str());
  } else if (command == "gguf") {
    TensorSource source(path, read_first_gguf(path).tensors, "");
    const Shape shape = source.peek("x").shape;
    print_values(source.take("x", shape));
  } else {
    TensorSource source(path, read_safetensors(path), "");
    const Shape shape = {source.peek("x.weight").shape.at(0), std::stoi(arguments.at(2))};
    print_values(take_mlx_module(source, Metadata::parse(path, "{}"), "x", shape));
  }
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) {
  try {
    gemlet::run({argv + 1, argv + argc});
  } catch (const gemlet::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
