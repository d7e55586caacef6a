// A GPU and the CPU together, with a second CPU back end in the GPU's place.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "backend/forwarding_backend.h"
#include "base/fail.h"
#include "engine/memory/ledgers.h"
#include "support/errors.h"
#include "support/lone_cache.h"
#include "support/random_model.h"

namespace gemlet {
namespace {

using std::chrono::microseconds;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// A CPU that passes for a card with memory of its own, behind a link.
class StandIn : public ForwardingBackend {
 public:
  explicit StandIn(Backend& inner) : ForwardingBackend(inner), card(inner.traits()) {
    card.free_device_bytes = kGiB;
    card.maps_weights = false;
  }

  const BackendTraits& traits() const override { return card; }

  std::unique_ptr<Weight> load_matrix(const StoredTensor& stored) override {
    if (is_full) fail(ErrorKind::memory, "the GPU ran out of memory");
    return inner_.load_matrix(stored);
  }

  std::shared_ptr<void> pin(const File& /*copy*/) override {
    return --pins_left >= 0 ? std::make_shared<std::shared_ptr<int>>(pinned) : nullptr;
  }

  std::vector<std::unique_ptr<Weight>> stream_matrices(std::span<const StoredTensor> copies) override {
    if (is_full) fail(ErrorKind::memory, "the GPU ran out of memory");
    ++streamed_layers;
    return inner_.stream_matrices(copies);
  }

  std::unique_ptr<ExpertSlots> make_slots(std::vector<StoredExperts> layers, int count) override {
    return std::make_unique<Slots>(*this, inner_.make_slots(std::move(layers), count));
  }

  using ForwardingBackend::mix_experts;
  void mix_experts(const Mixture& mixture, ExpertSlots& slots, ExpertFeed& feed) override {
    inner_.mix_experts(mixture, *static_cast<Slots&>(slots).inner, feed);
  }

  BackendTraits card;
  microseconds fill_delay{0};
  bool is_full = false;  // Another program has taken its memory.
  int pins_left = 100;
  std::shared_ptr<int> pinned = std::make_shared<int>();  // Each pin has a reference.
  int streamed_layers = 0;

 private:
  struct Slots : ExpertSlots {
    Slots(StandIn& owner, std::unique_ptr<ExpertSlots> real) : gpu(owner), inner(std::move(real)) {}

    void fill(int slot, int layer, int expert) override {
      std::this_thread::sleep_for(gpu.fill_delay);
      inner->fill(slot, layer, expert);
    }
    bool ready(int slot) override { return inner->ready(slot); }
    void wait(int slot) override {
      inner->wait(slot);
      if (gpu.is_full) fail(ErrorKind::memory, "the GPU ran out of memory");
    }
    void discard(int first_slot) override { inner->discard(first_slot); }
    bool fills_aside() const override { return true; }

    StandIn& gpu;
    std::unique_ptr<ExpertSlots> inner;
  };
};

struct Loaded {
  Loaded(Backend& backend, const RandomModel& weights, Decoder::Limits limits = {})
      : model(weights),
        decoder(backend, model.checkpoint, (limits.step_rows = 64, limits), [] {}),
        pool(backend, model.checkpoint.config) {}

  // The logits after each step of a sequence.
  std::vector<float> logits(const std::vector<int>& steps, bool is_reproducible = false) {
    KvCache cache;
    std::vector<float> all;
    for (const int rows : steps) {
      const std::vector<int32_t> tokens = model.tokens(rows, cache.length());
      const SequenceRows sequence = pool.next(cache, rows);
      decoder.forward(
          {.tokens = tokens, .sequences = {&sequence, 1}, .logit_rows = rows, .is_reproducible = is_reproducible});
      cache.advance(rows);
      const Tensor last = decoder.logits({rows - 1, 1});
      all.insert(all.end(), last.data, last.data + last.cols);
    }
    return all;
  }

  const ExpertPool::Counts& counts() const { return decoder.expert_pool()->counts(); }

  const RandomModel& model;
  Decoder decoder;
  TestPool pool;
};

class SmallGpu : public ::testing::Test {
 protected:
  static constexpr int kLayers = 5;

  SmallGpu() {
    dense.checkpoint.config.experts = dense.checkpoint.config.experts_per_token = 0;
    dense.draw_weights();
  }

  std::unique_ptr<SplitBackend> split(int cpu_layers) {
    return std::make_unique<SplitBackend>(gpu, *cpu, HostShare(dense.checkpoint, gpu, kGiB).matrices(cpu_layers));
  }

  Decoder::Limits shared(int slots, int layers = kLayers) const {
    return {.expert_slots = slots, .host_expert_layers = layers, .cpu = cpu.get()};
  }

  MemoryPlan plan(const RandomModel& model, const Options& options) const {
    return {model.checkpoint, gpu, options, find_budget(gpu.traits(), options)};
  }

  static uint64_t total(const MemoryPlan& plan) {
    uint64_t bytes = 0;
    for (const NamedBytes& item : plan.items()) bytes += item.bytes;
    return bytes;
  }

  const std::vector<int> steps{40, 1, 1, 5, 20, 1, 8, 1, 1, 1};
  RandomModel routed;
  RandomModel dense;
  std::unique_ptr<Backend> cpu = make_cpu_backend("plain", 2);
  std::unique_ptr<Backend> other = make_cpu_backend("plain", 1);
  StandIn gpu{*other};
};

TEST_F(SmallGpu, EverySplitGivesTheSameBitsAndOnlyALongStepStreams) {
  const std::vector<float> whole = Loaded(*cpu, dense).logits(steps);
  for (int layers = 1; layers <= kLayers; ++layers) {
    gpu.streamed_layers = 0;
    const std::unique_ptr<Backend> both = split(layers);
    EXPECT_EQ(Loaded(*both, dense).logits(steps), whole) << layers;
    EXPECT_EQ(gpu.streamed_layers, layers);
  }
}

// The two CPUs round differently here, so the bits show which of them had a layer.
TEST_F(SmallGpu, PromotedLayersRunOnTheGpuUnlessAStepMustBeReproducible) {
  cpu = make_cpu_backend("auto", 2);
  std::vector<std::vector<float>> by_cpu_layers;
  for (const int layers : {0, 1, 2, 3}) by_cpu_layers.push_back(Loaded(*split(layers), dense).logits(steps));
  ASSERT_NE(by_cpu_layers[1], by_cpu_layers[3]);

  const std::unique_ptr<SplitBackend> both = split(3);
  Loaded loaded(*both, dense);
  for (const int promoted : {2, 3, 1}) {
    both->set_promoted_layers(promoted);
    for (const bool is_reproducible : {false, true}) {
      both->set_reproducible(is_reproducible);
      EXPECT_EQ(loaded.logits(steps), by_cpu_layers[is_reproducible ? 3 : 3 - promoted]);
    }
  }
  gpu.is_full = true;
  both->set_promoted_layers(2);
  EXPECT_EQ(both->promoted_layers(), 0);
}

TEST_F(SmallGpu, SharedMissesDifferOnlyByRounding) {
  const std::vector<float> resident = Loaded(*cpu, routed).logits(steps);
  for (const int slots : {1, 7, 30}) {
    for (const int layers : {2, kLayers}) {
      Loaded both(gpu, routed, shared(slots, layers));
      EXPECT_THAT(both.logits(steps), Pointwise(FloatNear(1e-4F), resident)) << slots << " slots, " << layers;
      EXPECT_GT(both.counts().left_out, 0);
    }
  }
}

TEST_F(SmallGpu, AReproducibleStepLeavesTheCpuNothingAndKeepsItsBits) {
  Loaded both(gpu, routed, shared(7));
  both.logits(steps);
  const uint64_t before = both.counts().left_out;
  EXPECT_EQ(both.logits(steps, /*is_reproducible=*/true), Loaded(*cpu, routed).logits(steps));
  EXPECT_EQ(both.counts().left_out, before);
}

TEST_F(SmallGpu, ALinkTooSlowToWaitForStillFillsTheSlots) {
  const std::vector<int> singles(12, 1);
  gpu.fill_delay = microseconds(3000);
  Loaded both(gpu, routed, shared(60));
  EXPECT_THAT(both.logits(singles), Pointwise(FloatNear(1e-4F), Loaded(*cpu, routed).logits(singles)));
  EXPECT_GT(both.counts().left_out, 0);
  EXPECT_GT(both.counts().hits, 0);
}

TEST_F(SmallGpu, RefusedPinningGivesAllOfItBackAndChangesNothing) {
  const std::vector<float> whole = Loaded(*cpu, dense).logits(steps);
  for (const int allowed : {kLayers, 2, 0}) {
    gpu.pins_left = allowed;
    const std::unique_ptr<Backend> both = split(kLayers);
    EXPECT_EQ(Loaded(*both, dense).logits(steps), whole);
    EXPECT_EQ(gpu.pinned.use_count() - 1, allowed == kLayers ? kLayers : 0);
  }
}

TEST_F(SmallGpu, MemoryThatAnotherProgramTakesFailsOneStepAndSpoilsNoLaterOne) {
  const std::unique_ptr<Backend> both = split(3);
  Loaded layers(*both, dense);
  Loaded experts(gpu, routed, shared(7));
  for (Loaded* loaded : {&layers, &experts}) {
    gpu.is_full = true;
    EXPECT_THAT([&] { loaded->logits({1, 1, 40}); }, FailsWith(ErrorKind::memory, "ran out of memory"));
    gpu.is_full = false;
    EXPECT_THAT(loaded->logits(steps), Pointwise(FloatNear(1e-4F), Loaded(*cpu, loaded->model).logits(steps)));
  }
}

TEST_F(SmallGpu, ThePlanLeavesTheCpuTheFewestLayersThatWillDo) {
  const auto in = [&](uint64_t bytes, int layers = 0) {
    return plan(dense, {.gpu_memory = bytes, .context = 256, .prefill_chunk = 64, .cpu_layers = layers});
  };
  EXPECT_EQ(in(total(in(kGiB))).cpu_layers(), 0);
  for (int layers = 2; layers <= kLayers; ++layers) {
    const uint64_t needed = total(in(kGiB, layers));
    EXPECT_EQ(in(needed).cpu_layers(), layers);
    EXPECT_EQ(in(needed).refusal(), "");
    EXPECT_GT(in(needed).host_bytes(), 0);
    EXPECT_TRUE(layers < kLayers ? in(needed - 1).cpu_layers() == layers + 1 : !in(needed - 1).refusal().empty());
  }
  EXPECT_EQ(in(in(1).minimum_bytes()).refusal(), "");

  // The usual chunk does not fit here, even with every layer on the CPU.
  const uint64_t whole = total(plan(dense, {.gpu_memory = kGiB, .context = 4096, .prefill_chunk = 64}));
  EXPECT_LT(plan(dense, {.gpu_memory = whole - 1, .context = 4096}).cpu_layers(), kLayers);
}

TEST_F(SmallGpu, TheHostHoldsOnlyWhatItsBudgetAllows) {
  const uint64_t two_layers = HostShare(routed.checkpoint, gpu, kGiB).host_bytes(2);
  EXPECT_EQ(plan(routed, {.memory = kGiB + two_layers, .expert_slots = 9}).host_expert_layers(), 2);
  EXPECT_EQ(plan(routed, {.memory = 2 * kGiB}).host_bytes(), 0);
  EXPECT_THAT(plan(dense, {.memory = kGiB, .gpu_memory = 1}).refusal(), HasSubstr("room for only 0 of its 5 layers"));
  EXPECT_THAT([&] { plan(dense, {.memory = kGiB, .cpu_layers = 1}); }, FailsWith(ErrorKind::memory, "--cpu-layers"));
  EXPECT_THAT([&] { plan(dense, {.cpu_layers = 6}); }, FailsWith(ErrorKind::usage, "--cpu-layers 6"));
  EXPECT_THAT([&] { plan(routed, {.cpu_layers = 1}); }, FailsWith(ErrorKind::usage, "dense"));
}

TEST_F(SmallGpu, ACardThatMayDriveADisplayKeepsRoomUnlessABudgetIsGiven) {
  EXPECT_EQ(find_budget(gpu.card, {}).bytes, 512 * kMiB);
  EXPECT_EQ(find_budget(gpu.card, {.gpu_memory = kGiB}).bytes, kGiB);
  gpu.card.may_drive_display = false;
  EXPECT_EQ(find_budget(gpu.card, {}).bytes, kGiB);
}

RC_GTEST_PROP(MissBalance, NoOtherDivisionEndsSooner, ()) {
  const auto any = [](int most) { return *rc::gen::resize(100, rc::gen::inRange(1, most + 1)); };
  const std::vector<int> rows(any(16), 1);
  const double link = any(20);
  const double cpu = any(20);
  const double backlog = any(20) - 1;
  MissBalance balance(link);
  for (int i = 0; i < 500; ++i) balance.note_cpu(std::array{1}, 1, cpu);
  const auto end = [&](size_t by_link) {
    return std::max(by_link > 0 ? backlog + link * static_cast<double>(by_link) : 0,
                    cpu * static_cast<double>(rows.size() - by_link));
  };
  const double chosen = end(balance.link_share(rows, 1, backlog));
  for (size_t by_link = 0; by_link <= rows.size(); ++by_link) RC_ASSERT(chosen <= end(by_link));
}

}  // namespace
}  // namespace gemlet
