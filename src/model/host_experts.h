#pragma once

#include "backend/gpu/host_copies.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "model/expert_pool.h"
#include "model/miss_balance.h"
#include "model/weight_loader.h"

namespace gemlet {

// The experts of the first few layers, or of all, in the host's memory beside a GPU that streams them. The GPU's slots
// are filled from here. In a short step the CPU computes some of the misses instead, while the link brings the others
// and the GPU computes the hits.
class HostExperts {
 public:
  HostExperts(Backend& gpu, Backend& cpu, const Checkpoint& checkpoint);

  // What this takes of the GPU's memory.
  static uint64_t gpu_bytes(const Config& config);

  // Reads the next layer, and returns the copy.
  StoredExperts add_layer(const StoredExperts& stored);

  // Once all are added, and before any pool uses the slots.
  void measure_link(ExpertSlots& slots, int slot_count);

  bool takes_part(int layer, int rows) const { return layer < std::ssize(layers_) && rows <= kMostCpuRows; }

  // A layer goes through these three in turn. The first gives the place for the router's choices. The second brings
  // them to the host with the rows `x`, before any more is asked of the GPU. The third is Backend::mix_experts.
  Routing routing(int rows, int per_row) const;
  void fetch(Tensor x, Routing routing);
  void mix(int layer, const Mixture& mixture, ExpertPool& pool);

 private:
  struct Layer {
    std::unique_ptr<Weight> experts;
    Norm input_norm;
    double expert_bytes = 0;
  };

  // A routing in the host's memory.
  struct Choices {
    std::vector<int32_t> experts;
    std::vector<float> weights;
    int per_row = 0;
  };

  Choices subset(std::span<const int> experts, int rows) const;
  Mixture narrowed(const Mixture& mixture, std::span<const int> experts);
  void mix_on_gpu(int layer, const Mixture& mixture, ExpertPool& pool, std::span<const int> on_cpu);
  void mix_on_cpu(const Layer& layer, int rows, std::span<const int> experts);
  void add_cpu_share(const Mixture& mixture, std::span<const int> on_cpu);

  Backend& gpu_;
  Backend& cpu_;
  int hidden_;
  std::vector<std::unique_ptr<Buffer>> vectors_;
  WeightLoader cpu_weights_;
  HostCopies copies_;
  std::vector<Layer> layers_;
  MissBalance balance_{0};
  ThreadPool sides_{2};  // One thread drives the GPU, and the other leads the CPU's.

  // What crosses the link, packed for one transfer: experts, weights, and then rows.
  std::unique_ptr<Buffer> packet_on_gpu_;
  std::unique_ptr<Buffer> packet_;
  Choices chosen_;
  Tensor input_;  // In the packet.
  std::unique_ptr<Buffer> output_;

  // A fill that nobody waits for may still hold the link when the next layer wants it.
  Stopwatch since_restocking_;
  double restocking_seconds_ = 0;
};

}  // namespace gemlet
