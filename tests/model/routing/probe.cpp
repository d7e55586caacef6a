// Runs a model on the CPU with the experts, and their weights, that another run chose. See tools/routing.py.
//
//   routing_probe MODEL FOLDER FIRST_POSITION
//
// FOLDER holds bare arrays: `ids`, and `experts` and `weights` as [layers, positions, experts per token]. It gains the
// routers' `scores`, [layers, positions, experts], and the `logits` from FIRST_POSITION on.
#include <fmt/format.h>

#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/checkpoint.h"
#include "engine/sampling/sampler.h"
#include "support/lone_cache.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

template <class T>
std::vector<T> read_array(const fs::path& path) {
  std::vector<T> values(fs::file_size(path) / sizeof(T));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(values.data()), std::ssize(values) * sizeof(T));
  return values;
}

void append(std::ofstream& file, std::span<const float> values) {
  file.write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size_bytes()));
}

// A step can be told its experts but not their weights, so unlike any other tap, this one writes over a stage.
class Steering : public Tap {
 public:
  Steering(const fs::path& folder, int positions)
      : weights_(read_array<float>(folder / "weights")),
        scores_(folder / "scores", std::ios::binary),
        positions_(positions) {}

  bool wants(const Stage& stage) const override {
    return stage.part == "router.proj" || stage.part == "router.top_k_weights";
  }

  void record(const Stage& stage, int first_row, Tensor values) override {
    const size_t count = static_cast<size_t>(values.rows) * values.cols;
    if (stage.part == "router.proj") return append(scores_, {values.data, count});
    std::copy_n(&weights_[(stage.layer * positions_ + first_row) * values.cols], count, values.data);
  }

 private:
  std::vector<float> weights_;
  std::ofstream scores_;
  size_t positions_;
};

void follow(const fs::path& model, const fs::path& folder, int first_position) {
  const auto ids = read_array<int32_t>(folder / "ids");
  const auto experts = read_array<int32_t>(folder / "experts");
  const int positions = static_cast<int>(ids.size());
  const Checkpoint checkpoint = open_checkpoint(model);
  const std::unique_ptr<Backend> backend = make_cpu_backend("auto", 0);
  Decoder decoder(*backend, checkpoint, {.step_rows = positions}, [] {});
  TestPool pool(*backend, checkpoint.config);
  KvCache cache;
  const SequenceRows sequence = pool.next(cache, positions);
  Steering steering(folder, positions);
  decoder.forward({.tokens = ids,
                   .sequences = {&sequence, 1},
                   .logit_rows = positions,
                   .forced_experts = experts,
                   .tap = &steering});

  std::ofstream file(folder / "logits", std::ios::binary);
  for (int position = first_position; position < positions; ++position) {
    const Tensor row = decoder.logits({position, 1});
    const std::span logits(row.data, row.cols);
    for (float& logit : logits) logit = soft_cap(logit, checkpoint.config.logit_cap);
    append(file, logits);
  }
}

}  // namespace
}  // namespace gemlet

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  try {
    gemlet::follow(words.at(0), words.at(1), std::stoi(words.at(2)));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
