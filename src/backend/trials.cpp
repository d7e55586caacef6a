#include "backend/trials.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/kv_layout.h"
#include "backend/tower_ops.h"
#include "backend/trial_bench.h"

namespace gemlet {
namespace {

void try_rows(TrialBench& bench) {
  Backend& backend = bench.backend;
  const Tensor x = bench.draw(3, 700, 50);
  const Tensor branch = bench.draw(3, 700, 1000);
  backend.normalize(x, bench.draw_norm(700));
  backend.add_normed(x, branch, {nullptr, 1e-6F}, 0.5F);
  bench.keep(x);

  const Routing routing{bench.send(std::vector<int32_t>(24)), bench.blank(3, 8).data, 3, 8};
  const Tensor scores = bench.draw(3, 128, 4);
  backend.route(scores, bench.draw(1, 128).data, routing);
  bench.keep(routing.experts, 24);
  bench.keep({routing.weights, 3, 8, 8});
  backend.choose_tokens(x, routing.experts);
  bench.keep(routing.experts, 3);
  std::vector<Candidate> best(40);
  Ranking ranking{.row = 1, .best = best};
  backend.rank(branch, {&ranking, 1});
  std::ranges::sort(best, {}, &Candidate::id);
  for (const auto [id, logit] : best) bench.results.push_back({static_cast<float>(id), logit});

  // Any bits below these are a float16 of less than 1.
  std::vector<uint16_t> halves(8 * (700 + 2 * LowRank::kBlockOutputs));
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = static_cast<uint16_t>(i * 7919 % 0x3c00 | i % 2 << 15);
  const uint16_t* factors = bench.send(halves);
  const Input in{bench.draw(3, 672), bench.draw_norm(672)};
  const LowRankProjection adapter{{factors, factors + ptrdiff_t{8} * 672, 8, 2}, bench.blank(3, 8), bench.draw(3, 100)};
  backend.add_low_rank(in, {&adapter, 1});
  bench.keep(adapter.out);
}

// A prompt that crosses a block, more of it, and rows that decode.
void try_attention(TrialBench& bench, AttentionLayer layer, bool is_joined, int prompt_rows) {
  Backend& backend = bench.backend;
  const Norm key_norm = bench.draw_norm(layer.head_dim, 3 / std::sqrt(static_cast<float>(layer.head_dim)));
  if (is_joined) layer.format.key_weight = key_norm.weight;
  const int row_values = layer.head_dim + (is_joined ? joined_key_values(layer.rope.pairs) : 0);
  const size_t token_bytes = layer.kv_heads * kv_bytes(row_values, layer.format.bits, backend.traits().kv_value_bytes);
  const auto room = [&](int tokens) { return bench.send(std::vector<uint8_t>(token_bytes * tokens, 0xff)); };
  layer.in_flight = {room(prompt_rows), room(prompt_rows), prompt_rows};
  layer.place = {0, token_bytes * kKvBlockTokens};
  std::vector<uint8_t*> blocks(divide_up(prompt_rows + 9 + 2, kKvBlockTokens));
  for (uint8_t*& block : blocks) block = room(2 * kKvBlockTokens);

  for (int position = 0; const int rows : {prompt_rows, 9, 2}) {
    Span span{std::exchange(position, position + rows), rows};
    span.tables[kv_kind(layer.window)] = {blocks};
    const Tensor queries = bench.draw(rows, layer.heads * layer.head_dim);
    const Tensor keys = bench.draw(rows, layer.kv_heads * layer.head_dim);
    const Tensor values = is_joined ? keys : bench.draw(rows, keys.cols);
    const Tensor out = bench.blank(rows, queries.cols);
    backend.begin_step({&span, 1});
    backend.stage_keys(layer, 0, keys, key_norm, values, Norm{nullptr, 1e-6F});
    backend.attend(layer, 0, queries, bench.draw_norm(layer.head_dim), out);
    backend.commit_keys(layer);
    bench.keep(out);
  }
}

// Two back ends may round a value to neighbouring codes.
Trial attention_trial(int bits, int rows = 67, int window = 40) {
  const auto run = [=](TrialBench& bench) {
    try_attention(bench,
                  {.heads = 4, .kv_heads = 2, .head_dim = 256, .window = window, .rope = {1e4F, 128}, .format = {bits}},
                  false, rows);
    try_attention(bench, {.heads = 2, .kv_heads = 1, .head_dim = 512, .rope = {1e6F, 64}, .format = {bits}}, true,
                  rows);
  };
  return {"attention at " + std::to_string(bits) + " bits", run, bits == 16 ? 0.002 : bits == 8 ? 0.01 : 0.05};
}

void try_towers(TrialBench& bench) {
  TowerOps& ops = bench.backend.tower_ops();
  const auto draw = [&](int rows = 72) { return bench.draw(rows, 48); };
  const PlaceGrid grid{draw(), 12};
  const Tensor x = grid.values;
  const std::array others = {draw(), draw(), draw(12), draw(6), draw(1), draw(1)};
  ops.add(x, others[0]);
  ops.shift_and_scale(x, others[4].data, others[5].data);
  ops.layer_norm(x, {{others[4].data, 1e-6F}, others[5].data});
  ops.gate(Gate::gelu, x, others[1]);
  ops.add_positions(grid, others[2], others[3]);
  ops.turn(grid, 24, 100);
  bench.keep(x);
  ops.attend_all(x, others[0], others[1], 24);
  bench.keep(x);
  ops.attend_recent(others[0], others[1], x, others[3], 24, 5);
  bench.keep(others[0]);

  const Tensor large = bench.draw(2, 48, 200);
  ops.gate(Gate::sigmoid, large, large);
  bench.keep(large);
  ops.rectify(others[1]);
  ops.convolve_past(others[1], others[3], x);
  const std::array outs = {bench.blank(18, 48), bench.blank(18, 9 * 48), bench.blank(17, 9 * 48)};
  ops.pool(grid, 2, 0.25F, outs[0]);
  ops.gather_windows(grid, 0, /*channels_first=*/true, outs[1]);
  ops.gather_windows(grid, 1, /*channels_first=*/false, outs[2]);
  for (const Tensor& out : outs) bench.keep(out);
}

// A back end has one kernel for all of MLX's widths.
std::vector<WeightFormat> formats_of(Encoding encoding) {
  if (encoding != Encoding::affine) return {{encoding}};
  return {{encoding, 4, 64, Encoding::bf16}, {encoding, 3, 32, Encoding::f16}, {encoding, 8, 128, Encoding::f32}};
}

std::string name_of(Encoding encoding) { return encoding == Encoding::affine ? "MLX" : WeightFormat{encoding}.name(); }

void try_products(TrialBench& bench, const WeightFormat& format, int rows, int cols, int outputs) {
  Backend& backend = bench.backend;
  const StoredTensor stack = bench.draw_weights(format, outputs, cols, 2);
  const std::array weights = {backend.load_matrix(stack.expert(0)), backend.load_matrix(stack.expert(1))};
  const Input in{bench.draw(rows, cols, 30), bench.draw_norm(cols)};
  const Tensor all = bench.blank(3 * rows, outputs);
  const std::array outs = {all.slice({0, rows}), all.slice({rows, rows}), all.slice({2 * rows, rows})};
  backend.project(in, *weights[0], outs[0]);
  backend.project_gated(in, *weights[0], *weights[1], outs[1]);
  backend.project_gated({in.x}, *weights[1], outs[0], outs[2]);
  bench.keep(outs[0]);
  bench.keep(all);  // A few gated values may all be nearly zero, and have no size to measure an error by.
  if (rows <= kMaxDecodeRows) return;

  std::vector<int32_t> ids(outputs);
  std::iota(ids.rbegin(), ids.rend(), 0);
  const Tensor decoded = bench.blank(outputs, cols);
  backend.lookup(*weights[0], ids, 2, decoded);
  bench.keep(decoded, 32);
  backend.project_clusters(in.x, *weights[0], {bench.draw(rows, outputs / 2), 5, bench.send(ids)}, outs[0]);
  bench.keep(outs[0]);
  backend.tower_ops().linear(in, {weights[1].get(), {-0.5F, 0.25F}, {-0.25F, 0.5F}}, outs[1]);
  bench.keep(outs[1]);
}

void try_experts(TrialBench& bench, const WeightFormat& format, int rows) {
  const int width = std::max(64, format.block_values());
  const StoredTensor stack = bench.draw_weights(format, width, width, 3);
  StoredTensor up = stack;
  for (Extent* extent : {&up.data, &up.scales, &up.biases}) extent->expert_stride = 0;
  const std::unique_ptr<Weight> experts = bench.backend.load_experts({stack, up, stack});
  std::vector<int32_t> choices(size_t{2} * rows);
  for (size_t i = 0; i < choices.size(); ++i) choices[i] = static_cast<int32_t>(i % 3);
  const Mixture mixture{{bench.draw(rows, width), bench.draw_norm(width)},
                        {bench.send(choices), bench.draw(rows, 2).data, rows, 2},
                        bench.blank(rows, width)};
  bench.backend.mix_experts(mixture, *experts);
  bench.keep(mixture.out);
}

bool is_close(std::span<const float> actual, std::span<const float> expected, double limit) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] != expected[i]) error += std::pow(double{actual[i]} - expected[i], 2);
    if (std::isfinite(expected[i])) size += std::pow(double{expected[i]}, 2);
  }
  return error <= limit * limit * size;
}

}  // namespace

std::vector<Trial> common_trials() {
  return {{"norms, routing, ranking or adapters", try_rows},
          attention_trial(16),
          attention_trial(8),
          attention_trial(4),
          {"the towers' ops", try_towers, 1e-3}};
}

Trial long_trial(Encoding encoding) {
  return {"long products of " + name_of(encoding), [encoding](TrialBench& bench) {
            for (const WeightFormat& format : formats_of(encoding)) try_products(bench, format, 67, 256, 38);
            try_experts(bench, formats_of(encoding).front(), kMaxDecodeRows + 1);
          }};
}

Trial short_trial(Encoding encoding) {
  return {"short products of " + name_of(encoding), [encoding](TrialBench& bench) {
            for (const WeightFormat& format : formats_of(encoding)) {
              try_products(bench, format, 1, 4352, 6);
              try_products(bench, format, 7, 512, 38);
            }
            try_experts(bench, formats_of(encoding).front(), 2);
          }};
}

Trial integer_trial(Encoding encoding) {
  const auto run = [encoding](TrialBench& bench) {
    try_products(bench, {encoding}, 1, 8704, 6);
    try_products(bench, {encoding}, 7, 512, 38);

    // The kernel that rounds the inputs may also do the sum before it. This is the 12B's width.
    constexpr int kCols = 3840;
    const std::unique_ptr<Weight> weight = bench.backend.load_matrix(bench.draw_weights({encoding}, 38, kCols));
    const Input in{bench.draw(3, kCols), bench.draw_norm(kCols)};
    const Tensor branch = bench.draw(3, kCols, 1000);
    const Tensor out = bench.blank(3, 38);
    bench.backend.add_normed(in.x, branch, bench.draw_norm(kCols), 0.5F);
    bench.backend.project(in, *weight, out);
    bench.keep(in.x);
    bench.keep(out);
  };
  return {"integer products of " + name_of(encoding), run};
}

// These kernels take 128 rows, outputs or keys at a time, so their trials have more than that.
Trial tiled_trial(Encoding encoding) {
  const auto run = [encoding](TrialBench& bench) {
    for (const WeightFormat& format : formats_of(encoding)) try_products(bench, format, 131, 256, 134);
    try_experts(bench, formats_of(encoding).front(), kMaxDecodeRows + 1);
  };
  return {"tiled products of " + name_of(encoding), run, 0.002};
}

Trial tiled_attention_trial(int bits) {
  Trial trial = attention_trial(bits, /*rows=*/195, /*window=*/150);
  trial.name = "tiled " + trial.name;
  return trial;
}

bool agrees_with_cpu(Backend& backend, const Trial& trial) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend("plain", 1);
  TrialBench expected(*cpu);
  TrialBench actual(backend);
  trial.run(expected);
  trial.run(actual);
  return std::ranges::equal(actual.results, expected.results,
                            [&](const auto& its, const auto& right) { return is_close(its, right, trial.limit); });
}

}  // namespace gemlet
