#include "model/decoder.h"

#include <cmath>

namespace gemlet {
namespace {

// One token's keys, or values, in the widest sliding layer or the widest full one.
uint64_t widest_kv_row(const Config& config, const BackendTraits& traits, bool sliding) {
  uint64_t widest = 0;
  for (const LayerConfig& layer : config.layers) {
    const HeadBytes head = kv_head_bytes(layer, traits);
    const uint64_t bytes = static_cast<uint64_t>(layer.kv_heads) * std::max(head.keys, head.values);
    if ((layer.window > 0) == sliding) widest = std::max(widest, bytes);
  }
  return widest;
}

}  // namespace

Decoder::Decoder(Backend& backend, const Checkpoint& checkpoint, Limits limits,
                 const std::function<void()>& between_layers)
    : backend_(backend),
      config_(checkpoint.config),
      most_rows_(limits.step_rows),
      scratch_(backend, 0),
      adapters_(backend, checkpoint) {
  const WeightLoader weights(backend, checkpoint, vectors_, &adapters_);
  const StoredTensor& embeddings = weights.stored("embed_tokens");
  embeddings_ = checkpoint.embeddings_are_head() ? weights.matrix(embeddings) : backend.load_table(embeddings);
  if (checkpoint.has_own_head()) own_head_ = weights.matrix("lm_head");
  if (config_.embeds()) embedding_projection_ = weights.matrix("embedding_projection");
  final_norm_ = weights.norm("norm");
  if (config_.per_layer_width > 0) per_layer_inputs_.emplace(weights);

  const std::vector<StoredExperts> experts = stored_experts(checkpoint);
  if (limits.expert_slots > 0) open_pool(checkpoint, experts, limits, between_layers);
  layers_.reserve(config_.layers.size());
  for (int i = 0; i < config_.layer_count(); ++i) {
    between_layers();
    layers_.emplace_back(weights.under("layers." + std::to_string(i)), i,
                         ExpertSource{experts.empty() ? nullptr : &experts[i], pool_.get(), host_experts_.get()});
    if (const int donor = config_.layers[i].kv_donor; donor != i) layers_[i].borrow_keys(layers_[donor]);
    if (pool_ && i > 0) layers_[i - 1].experts().set_next(layers_[i].experts());
  }
}

void Decoder::open_pool(const Checkpoint& checkpoint, std::vector<StoredExperts> experts, const Limits& limits,
                        const std::function<void()>& between_layers) {
  if (limits.host_expert_layers > 0) host_experts_ = std::make_unique<HostExperts>(backend_, *limits.cpu, checkpoint);
  for (StoredExperts& layer : std::span(experts).first(limits.host_expert_layers)) {
    between_layers();
    layer = host_experts_->add_layer(layer);
  }
  std::unique_ptr<ExpertSlots> slots = backend_.make_slots(experts, limits.expert_slots);
  if (host_experts_) host_experts_->measure_link(*slots, limits.expert_slots);
  pool_ = std::make_unique<ExpertPool>(std::move(slots), limits.expert_slots, experts);
}

uint64_t Decoder::scratch_bytes(const Config& config, const BackendTraits& traits, int rows) {
  // Floats for each row: some last for the step or a layer, and the rest for one block of one tile.
  const uint64_t hidden = config.hidden_size;
  const uint64_t per_layer = PerLayerInputs::floats_per_row(config);
  const uint64_t routed = config.experts > 0 ? hidden + config.experts + 2 * config.experts_per_token : 0;
  uint64_t in_tile = std::max(per_layer, hidden + config.embedding_size);
  for (const LayerConfig& layer : config.layers) {
    const int attention = 2 * (config.heads + layer.kv_heads) * layer.head_dim;
    const int mlp = (config.adapter_rank > 0 ? 2 : 1) * layer.mlp_width;  // An adapter keeps gate and up apart.
    in_tile = std::max(in_tile, hidden + std::max({attention, mlp, config.per_layer_width}));
  }
  in_tile += uint64_t{3} * round_up(config.adapter_rank, LowRank::kRankStep);
  const uint64_t in_flight = 2 * (widest_kv_row(config, traits, false) + widest_kv_row(config, traits, true));
  const uint64_t logits =
      config.embeds() ? 0 : static_cast<uint64_t>(std::min(rows, traits.logit_rows)) * config.vocabulary_size;

  const uint64_t floats =
      (hidden + per_layer + routed) * rows + std::max(in_tile * std::min(rows, traits.tile_rows), logits);
  return floats * sizeof(float) + in_flight * rows + 32 * Scratch::kAlignment;
}

int Decoder::scratch_rows(int rows, int most_rows) {
  constexpr int kWideDecodeRows = 256;
  return std::min(most_rows, rows <= kMaxDecodeRows    ? kMaxDecodeRows
                             : rows <= kWideDecodeRows ? kWideDecodeRows
                                                       : most_rows);
}

void Decoder::forward(const Step& step) {
  try {
    const Pass pass = begin(step);
    embed(pass);
    run_layers(pass);
    final_rows_ = pass.x.slice({pass.x.rows - step.logit_rows, step.logit_rows});
    if (pass.is_tapped()) show_final_norm(pass);
  } catch (...) {
    if (pool_) pool_->abandon();
    throw;
  }
}

Pass Decoder::begin(const Step& step) {
  const int rows = static_cast<int>(step.tokens.size());
  spans_.clear();
  for (const SequenceRows& sequence : step.sequences) spans_.push_back(sequence.span);
  scratch_.clear(scratch_bytes(config_, backend_.traits(), scratch_rows(rows, most_rows_)));
  find_adapted_rows(step);
  backend_.begin_step(spans_);
  if (pool_) pool_->begin_step(rows);

  const auto in_flight = [&](bool sliding) {
    const uint64_t bytes = widest_kv_row(config_, backend_.traits(), sliding) * rows;
    return KvRows{scratch_.array<uint8_t>(bytes), scratch_.array<uint8_t>(bytes), rows};
  };
  return {backend_,   scratch_, step, scratch_.tensor(rows, config_.hidden_size), {in_flight(false), in_flight(true)},
          &adapters_, adapted_};
}

void Decoder::find_adapted_rows(const Step& step) {
  adapted_.clear();
  for (int first = 0; const auto& [span, adapter] : step.sequences) {
    const int rows = span.rows;
    if (!adapted_.empty() && adapted_.back().adapter == adapter && adapted_.back().rows.end() == first) {
      adapted_.back().rows.count += rows;
    } else if (adapter) {
      adapted_.push_back({{first, rows}, *adapter});
    }
    first += rows;
  }
}

void Decoder::embed(const Pass& pass) const {
  backend_.lookup(*embeddings_, pass.step.tokens, std::sqrt(static_cast<float>(config_.hidden_size)), pass.x);
  if (pass.is_tapped()) show_embeddings(pass);
  for (const PreparedRows& prepared : pass.step.prepared) {
    backend_.write(pass.x.row(prepared.rows.first), prepared.values,
                   sizeof(float) * prepared.rows.count * config_.hidden_size);
  }
  offer(pass.step.tap, {"inputs_embeds"}, 0, pass.x);
}

void Decoder::run_layers(const Pass& pass) {
  // Past the keys and values of the last layer that has any, a row affects nothing but its own logits. On E2B that
  // leaves out 72% of a prompt's work.
  const int last_owner = config_.kv_owner_count() - 1;
  const RowRange all{0, pass.x.rows};
  const RowRange wanted{all.count - pass.step.logit_rows, pass.step.logit_rows};
  const int whole_layers = wanted.count > 0 ? config_.layer_count() : last_owner;
  const int layer_count = std::max(whole_layers, last_owner + 1);

  const Tensor inputs =
      per_layer_inputs_ && whole_layers > 0 ? per_layer_inputs_->prepare(pass, whole_layers) : Tensor{};
  const auto lends_keys = [&](int i) {
    return std::ranges::count(std::span(config_.layers).first(layer_count), i, &LayerConfig::kv_donor) > 1;
  };

  for (int i = 0; i < layer_count; ++i) {
    const RowRange rows = i < last_owner ? all : wanted;
    const ScratchScope layer_input(scratch_);
    layers_[i].forward(pass, rows, inputs.data ? per_layer_inputs_->of_layer(pass, inputs, i, rows) : Tensor{});
    offer(pass.step.tap, {"layers", i}, rows.first, pass.x.slice(rows));
    if (i <= last_owner && !lends_keys(i)) layers_[i].attention().commit_keys(pass);
    if (pass.step.on_progress) pass.step.on_progress(static_cast<float>(i + 1) / static_cast<float>(layer_count));
  }
  for (int i = 0; i <= last_owner; ++i) {
    if (lends_keys(i)) layers_[i].attention().commit_keys(pass);
  }
}

Tensor Decoder::logits(RowRange rows) {
  const ScratchScope until_next_call(scratch_);
  const Tensor out = scratch_.tensor(rows.count, config_.vocabulary_size);
  backend_.project({final_rows_.slice(rows), final_norm_}, own_head_ ? *own_head_ : *embeddings_, out);
  return out;
}

// The reference projects each token and then takes the mean, which comes to the same.
std::vector<float> Decoder::pool_sequences() {
  const ptrdiff_t hidden = config_.hidden_size;
  const int count = static_cast<int>(spans_.size());
  backend_.normalize(final_rows_, final_norm_);
  std::vector<float> rows(final_rows_.rows * hidden);
  backend_.read(rows.data(), final_rows_.data, sizeof(float) * rows.size());
  std::vector<float> means(count * hidden);
  const float* row = rows.data();
  for (int i = 0; i < count; ++i) {
    const float share = 1 / static_cast<float>(spans_[i].rows);
    for (int token = 0; token < spans_[i].rows; ++token, row += hidden) {
      for (ptrdiff_t col = 0; col < hidden; ++col) means[i * hidden + col] += row[col] * share;
    }
  }

  std::vector<float> vectors(static_cast<size_t>(count) * config_.embedding_size);
  for (int first = 0; first < count; first += backend_.traits().tile_rows) {
    const ScratchScope temporaries(scratch_);
    const Tensor in = scratch_.tensor(std::min(backend_.traits().tile_rows, count - first), config_.hidden_size);
    const Tensor out = scratch_.tensor(in.rows, config_.embedding_size);
    backend_.write(in.data, &means[first * hidden], sizeof(float) * in.rows * in.cols);
    backend_.project({in}, *embedding_projection_, out);
    backend_.read(&vectors[static_cast<size_t>(first) * out.cols], out.data, sizeof(float) * out.rows * out.cols);
  }
  return vectors;
}

}  // namespace gemlet
