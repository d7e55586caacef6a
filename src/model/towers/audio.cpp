// The Conformer, and the embedder of raw samples that the 12B has in its place.
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "model/towers/tower_pass.h"

namespace gemlet {
namespace {

int count_frames(AudioFrames frames, const AudioConfig& config) {
  constexpr size_t kMostFrames = 1 << 16;
  const size_t count = frames.size() / config.frame_values;
  if (count == 0 || count > kMostFrames || frames.size() % config.frame_values != 0) {
    fail(ErrorKind::usage, "a sound for the model must be 1 to {} frames of {} values, not {} values", kMostFrames,
         config.frame_values, frames.size());
  }
  return static_cast<int>(count);
}

Tensor upload_frames(TowerPass& pass, AudioFrames frames, int count) {
  const Tensor out = pass.scratch.tensor(count, static_cast<int>(frames.size() / count));
  pass.upload(frames, out);
  offer(pass.tap, {"input_features"}, 0, out);
  return out;
}

// The reference multiplies keys by this, but not the encodings of distance that are added to them. Here it multiplies
// the queries and divides those encodings.
const double kKeyScale = std::log1p(std::numbers::e) / std::numbers::ln2;

class Conformer : public TowerEncoder<AudioFrames> {
 public:
  Conformer(Backend& backend, AudioTower tower)
      : TowerEncoder(backend, std::move(tower.tensors), "embed_audio"), config_(tower.config) {}

  std::vector<float> encode(const AudioFrames& frames, const EncodeOptions& options) override {
    const int count = count_frames(frames, config_);
    const int steps = config_.soft_tokens(count);
    TowerPass pass(weights, options, needs(steps), config_.rms_epsilon);
    const Tensor x = pass.scratch.tensor(steps, config_.width);
    const Tensor distances = encode_distances(pass);
    subsample({pass, "audio_tower.subsample_conv_projection"}, frames, count, x);
    for (int index = 0; index < config_.layers; ++index) {
      pass.between_layers(index, config_.layers);
      run_layer({pass, "audio_tower.layers", index}, distances, x);
    }
    pass.between_layers(config_.layers, config_.layers);
    return pass.embed("embed_audio", Module(pass, "audio_tower").linear("output_proj", {x}));
  }

 private:
  TowerNeeds needs(int soft_tokens) const override {
    const auto [first, second] = config_.conv_channels;
    const int bins = config_.frame_values;
    const int widest = std::max({9 * first, bins / 4 * second, config_.width, config_.mlp_width, config_.output_width});
    const uint64_t subsampling = bins * (4 + first) + bins / 4 * second;
    const uint64_t layer =
        std::max({4 * config_.width, config_.mlp_width + config_.width, config_.output_width + hidden});
    const uint64_t distances = static_cast<uint64_t>(config_.window) * config_.width;
    return {.scratch_floats = (config_.width + std::max(subsampling, layer)) * soft_tokens + 2 * distances +
                              static_cast<uint64_t>(tile_rows()) * 9 * first,
            .host_floats = distances,
            .ops = {std::max(soft_tokens, tile_rows()), widest}};
  }

  // Sines and then cosines, with a row for each distance in the window.
  Tensor encode_distances(TowerPass& pass) const {
    const size_t half = config_.width / 2;
    std::vector<float> values(2 * half * config_.window);
    for (size_t i = 0; i < half; ++i) {
      const double frequency = std::pow(1e4, -static_cast<double>(i) / static_cast<double>(half - 1));
      for (int distance = 0; distance < config_.window; ++distance) {
        values[2 * half * distance + i] = static_cast<float>(std::sin(distance * frequency) / kKeyScale);
        values[2 * half * distance + half + i] = static_cast<float>(std::cos(distance * frequency) / kKeyScale);
      }
    }
    const Tensor out = pass.scratch.tensor(config_.window, config_.width);
    pass.upload(values, out);
    return out;
  }

  // Frequency runs across the grids and time down them.
  void subsample(const Module& module, AudioFrames frames, int count, Tensor x) const {
    TowerPass& pass = module.pass();
    const ScratchScope temporaries(pass.scratch);
    const PlaceGrid features{upload_frames(pass, frames, count).split_rows(1), config_.frame_values};
    const PlaceGrid quartered = halve(module, "layer1", halve(module, "layer0", features));
    const int step_values = quartered.across * quartered.values.cols;
    module.linear("input_proj_linear", {{quartered.values.data, x.rows, step_values, step_values}}, x);
    module.show("", x);
  }

  PlaceGrid halve(const Module& module, const std::string& part, PlaceGrid grid) const {
    TowerPass& pass = module.pass();
    const Linear& kernel = pass.weights.linear(module.name(part + ".conv"));
    const int across = divide_up(grid.across, 2);
    const Tensor out = pass.scratch.tensor(across * divide_up(grid.down(), 2), kernel.weight->rows);
    pass.for_each_tile(out.rows, [&](RowRange tile) {
      const ScratchScope temporaries(pass.scratch);
      const Tensor windows = pass.scratch.tensor(tile.count, kernel.weight->cols);
      pass.ops.gather_windows(grid, tile.first, config_.channels_first, windows);
      pass.ops.linear({windows}, kernel, out.slice(tile));
      pass.ops.layer_norm(out.slice(tile), {module.norm(part + ".norm")});
      pass.ops.rectify(out.slice(tile));
    });
    return {out, across};
  }

  void run_layer(const Module& layer, Tensor distances, Tensor x) const {
    feed_forward(layer, "feed_forward1", x);
    attend(layer, distances, x);
    convolve(layer, x);
    feed_forward(layer, "feed_forward2", x);
    layer.pass().backend.normalize(x, layer.norm("norm_out"));
    layer.show("", x);
  }

  void feed_forward(const Module& layer, const std::string& part, Tensor x) const {
    TowerPass& pass = layer.pass();
    const ScratchScope temporaries(pass.scratch);
    const Tensor wide = layer.linear(part + ".ffw_layer_1", {x, layer.norm(part + ".pre_layer_norm")});
    pass.ops.gate(Gate::sigmoid, wide, wide);
    pass.backend.add_normed(x, layer.linear(part + ".ffw_layer_2", {wide}),
                            layer.norm(part + ".post_layer_norm", config_.residual_weight), 1);
    layer.show(part, x);
  }

  void attend(const Module& layer, Tensor distances, Tensor x) const {
    TowerPass& pass = layer.pass();
    const ScratchScope temporaries(pass.scratch);
    const Input in{x, layer.norm("norm_pre_attn")};
    const Tensor queries = layer.linear("self_attn.q_proj", in);
    const Tensor keys = layer.linear("self_attn.k_proj", in);
    const Tensor values = layer.linear("self_attn.v_proj", in);
    const Tensor by_distance = pass.scratch.tensor(distances.rows, distances.cols);
    pass.ops.linear({distances}, pass.weights.linear(layer.name("self_attn.relative_k_proj")), by_distance);

    const int head_dim = config_.width / config_.heads;
    pass.ops.shift_and_scale(queries.split_rows(head_dim), nullptr, query_scales(layer));
    pass.ops.attend_recent(queries, keys, values, by_distance, head_dim, config_.logit_cap);
    pass.backend.add_normed(x, layer.linear("self_attn.post", {queries}), layer.norm("norm_post_attn"), 1);
  }

  const float* query_scales(const Module& layer) const {
    return layer.pass().weights.derived(layer.name("self_attn.per_dim_scale"), [&](std::vector<float> scales) {
      const double factor = kKeyScale / (std::sqrt(scales.size()) * std::numbers::ln2);
      for (float& scale : scales) {
        scale = static_cast<float>(factor * (config_.softplus_applied ? scale : std::log1p(std::exp(double{scale}))));
      }
      return scales;
    });
  }

  void convolve(const Module& layer, Tensor x) const {
    TowerPass& pass = layer.pass();
    const ScratchScope temporaries(pass.scratch);
    const Tensor halves = layer.linear("lconv1d.linear_start", {x, layer.norm("lconv1d.pre_layer_norm")});
    const Tensor gated = halves.columns(x.cols, x.cols);
    pass.ops.gate(Gate::sigmoid, gated, halves.columns(0, x.cols));
    const Tensor mixed = pass.scratch.tensor(x.rows, x.cols);
    pass.ops.convolve_past(gated, taps(layer), mixed);
    pass.backend.normalize(mixed, layer.norm("lconv1d.conv_norm"));
    pass.ops.gate(Gate::sigmoid, mixed, mixed);
    pass.ops.add(x, layer.linear("lconv1d.linear_end", {mixed}));
    layer.show("lconv1d", x);
  }

  // Stored with a row for each channel, and used with a row for each tap.
  Tensor taps(const Module& layer) const {
    const auto transpose = [&](const std::vector<float>& stored) {
      std::vector<float> turned(stored.size());
      for (size_t i = 0; i < stored.size(); ++i) {
        turned[i % config_.conv_taps * config_.width + i / config_.conv_taps] = stored[i];
      }
      return turned;
    };
    return {layer.pass().weights.derived(layer.name("lconv1d.depthwise_conv1d"), transpose), config_.conv_taps,
            config_.width, config_.width};
  }

  AudioConfig config_;
};

class AudioEmbedder : public TowerEncoder<AudioFrames> {
 public:
  AudioEmbedder(Backend& backend, AudioTower tower)
      : TowerEncoder(backend, std::move(tower.tensors), "embed_audio"), config_(tower.config) {}

  std::vector<float> encode(const AudioFrames& frames, const EncodeOptions& options) override {
    const int count = count_frames(frames, config_);
    TowerPass pass(weights, options, needs(count), config_.rms_epsilon);
    pass.between_layers(0, 0);
    return pass.embed("embed_audio", upload_frames(pass, frames, count));
  }

 private:
  TowerNeeds needs(int soft_tokens) const override {
    return {.scratch_floats = static_cast<uint64_t>(soft_tokens) * (config_.frame_values + hidden),
            .ops = {std::min(soft_tokens, tile_rows()), config_.frame_values}};
  }

  AudioConfig config_;
};

}  // namespace

std::unique_ptr<AudioEncoder> make_audio_encoder(Backend& backend, AudioTower tower) {
  if (tower.config.takes_raw_samples()) return std::make_unique<AudioEmbedder>(backend, std::move(tower));
  return std::make_unique<Conformer>(backend, std::move(tower));
}

}  // namespace gemlet
