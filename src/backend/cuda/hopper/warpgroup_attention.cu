// Two warpgroups each sum 256 columns of the values for 64 queries, and a third fetches for them. With heads of 256 the
// two have queries of their own. With heads of 512 they have the same, and both score them.
#include "backend/cuda/hopper/warpgroup.cuh"
#include "backend/cuda/hopper/warpgroup_attention.h"
#include "backend/cuda/kernels/prompt_block.cuh"

namespace gemlet::cuda {
namespace {

// Shared memory holds panels of 64 columns of 64 heads: first those of the queries, and then a ring of stages. A stage
// has a run of keys, or their values, or both if they are joined.
constexpr int kPanelSize = 64;
constexpr int kPanelBytes = kPanelSize * kSwizzledRowBytes;
constexpr int kPanelSteps = kPanelSize / kStepCols;
constexpr int kQueryPanels = 8;
constexpr int kSummedPanels = 4;  // By one warpgroup.
constexpr int kJoinedFront = 128;

template <int kDim, bool kJoined>
struct Plan {
  static constexpr int kHeadPanels = kDim / kPanelSize;
  static constexpr int kQueries = kQueryPanels / kHeadPanels * kPanelSize;
  static constexpr int kFirstValuePanel = kJoined ? kJoinedFront / kPanelSize : 0;
  static constexpr int kStagePanels = kFirstValuePanel + kHeadPanels;
  static constexpr int kStages = kDim == 256 ? 4 : 2;
  static constexpr int kSharedBytes = (kQueryPanels + kStages * kStagePanels) * kPanelBytes + kSwizzleAlignment;

  __device__ static uint8_t* panel(int index) { return swizzle_aligned_memory() + index * kPanelBytes; }
  __device__ static uint8_t* stage(int index) { return panel(kQueryPanels + index * kStagePanels); }
};

// A thread copies a run of eight values of every panel, in four of its rows.
constexpr int kRowsAtOnce = kWarpgroupThreads / 8;
using FourHeads = const uint8_t * [kPanelSize / kRowsAtOnce];

template <int kPanels>
__device__ __forceinline__ void fetch_panels(uint8_t* panels, const FourHeads& heads) {
  const int thread = threadIdx.x % kWarpgroupThreads;
  uint8_t* to = panels + swizzled_offset(thread / 8, thread % 8);
#pragma unroll
  for (int i = 0; i < kPanelSize / kRowsAtOnce; ++i) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_async(to + panel * kPanelBytes + i * kRowsAtOnce * kSwizzledRowBytes,
                 heads[i] + thread % 8 * 16 + panel * kSwizzledRowBytes);
    }
  }
}

template <int kDim, bool kJoined>
__device__ __forceinline__ void fetch(const PromptAttentionArgs& args, const PromptBlock& block,
                                      StageBarriers& barriers) {
  using Places = Plan<kDim, kJoined>;
  FourHeads heads;
  const auto for_each_head = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kPanelSize / kRowsAtOnce; ++i)
      visit(heads[i], i * kRowsAtOnce + threadIdx.x % kWarpgroupThreads / 8);
  };
#pragma unroll 1
  for (int first = 0; first < Places::kQueries; first += kPanelSize) {
    for_each_head(
        [&](auto& head, int row) { head = reinterpret_cast<uint8_t*>(block.head_of(args.queries, first + row)); });
    fetch_panels<Places::kHeadPanels>(Places::panel(first / kPanelSize * Places::kHeadPanels), heads);
  }

  Turn turn;
  const auto fill_stage = [&] {
    barriers.emptied[turn.stage].await(turn.parity ^ 1);
    fetch_panels<Places::kStagePanels>(Places::stage(turn.stage), heads);
    barriers.filled[turn.stage].arrive_after_copies();
    turn.advance(Places::kStages);
  };
#pragma unroll 1
  for (int first = block.first_key; first <= block.last_key; first += kPanelSize) {
    for_each_head([&](auto& head, int row) { head = block.key_at(first + row); });
    fill_stage();
    if constexpr (kJoined) continue;
    for_each_head([&](auto& head, int row) { head += block.key_to_value(first + row); });
    fill_stage();
  }
  end_copy_group();
  await_copies<0>();
}

// A thread's share of two queries. Entry i of its scores, and of a panel's sums, is of query i % 4 / 2.
class Softmax {
 public:
  static constexpr int kEntries = kPanelSize / 2;

  __device__ static int col_of(int entry) { return entry / 4 * 8 + lane_index() % 4 * 2 + entry % 2; }

  // Turns the scores of a run into weights. Query `which` sees its keys from first[which] to last[which].
  __device__ __forceinline__ void weigh(const int (&first)[2], const int (&last)[2]) {
    if (max(first[0], first[1]) > 0 || min(last[0], last[1]) < kPanelSize - 1) {
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        if (col_of(i) < first[i % 4 / 2] || col_of(i) > last[i % 4 / 2]) scores[i] = -INFINITY;
      }
    }
    running_.cover(scores, sums);
#pragma unroll
    for (int pair = 0; pair < kEntries / 2; ++pair) {
      const float a = exp_below(scores[2 * pair], running_.highest[pair % 2]);
      const float b = exp_below(scores[2 * pair + 1], running_.highest[pair % 2]);
      running_.totals[pair % 2] += a + b;
      weights[pair / 4][pair % 4] = pack_f16(a, b);
    }
  }

  // For the whole warp to call.
  __device__ float total(int which) const { return running_.total(which); }

  float scores[kEntries] = {};
  uint32_t weights[kPanelSteps][4];
  float sums[kSummedPanels][kEntries] = {};

 private:
  __device__ static float exp_below(float score, float highest) {
    constexpr float kLog2E = 1.44269504F;
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(fmaf(score, kLog2E, highest * -kLog2E)));
    return power;
  }

  RunningSoftmax running_;
};

template <int kDim, bool kJoined>
__device__ __forceinline__ void attend(const PromptAttentionArgs& args, const PromptBlock& block,
                                       StageBarriers& barriers, int warpgroup) {
  using Places = Plan<kDim, kJoined>;
  const int query_set = kDim == 256 ? warpgroup : 0;
  const int first_panel = kDim == 256 ? 0 : warpgroup * kSummedPanels;                  // Of the values.
  const int query = query_set * kPanelSize + warp_index() % 4 * 16 + lane_index() / 4;  // And the eighth after it.
  const int first_seen[2] = {block.first_seen(query), block.first_seen(query + 8)};
  const int last_seen[2] = {block.last_seen(query), block.last_seen(query + 8)};
  const uint64_t queries = describe_rows(Places::panel(query_set * Places::kHeadPanels));

  Softmax softmax;
  Turn turn;
  const auto take_stage = [&] {
    barriers.filled[turn.stage].await(turn.parity);
    publish_shared_memory();
  };
  const auto leave_stage = [&] {
    if (lane_index() == 0) barriers.emptied[turn.stage].arrive();
    turn.advance(Places::kStages);
  };
#pragma unroll 1
  for (int first = block.first_key; first <= block.last_key; first += kPanelSize) {
    take_stage();
    const uint64_t keys = describe_rows(Places::stage(turn.stage));
    pin(softmax.scores);
    begin_products();
#pragma unroll
    for (int step = 0; step < kDim / kStepCols; ++step) {
      const int offset = step / kPanelSteps * kPanelBytes + step % kPanelSteps * kStepCols * 2;
      start_scoring(softmax.scores, moved(queries, offset), moved(keys, offset), /*adds=*/step > 0);
    }
    end_products();
    await_products<0>();
    pin(softmax.scores);
    if constexpr (!kJoined) leave_stage();

    softmax.weigh({first_seen[0] - first, first_seen[1] - first}, {last_seen[0] - first, last_seen[1] - first});
    if constexpr (!kJoined) take_stage();
    const uint64_t values =
        describe_rows(Places::stage(turn.stage) + (Places::kFirstValuePanel + first_panel) * kPanelBytes);
    pin(softmax.sums);
    pin(softmax.weights);
    begin_products();
#pragma unroll
    for (int i = 0; i < kPanelSteps * kSummedPanels; ++i) {
      const int step = i / kSummedPanels;
      const int panel = i % kSummedPanels;
      start_summing(softmax.sums[panel], softmax.weights[step],
                    moved(values, panel * kPanelBytes + step * kStepCols * kSwizzledRowBytes));
    }
    end_products();
    await_products<0>();
    pin(softmax.sums);
    leave_stage();
  }

  constexpr HeadShape kShape{.head_dim = kDim, .front = kJoined ? kJoinedFront : kDim};
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const float factor = 1 / softmax.total(which);
    if (!block.has(query + 8 * which)) continue;
    const int row = block.row_of(query + 8 * which);
    const int head_col = block.col_of(query + 8 * which);
#pragma unroll
    for (int panel = 0; panel < kSummedPanels; ++panel) {
      const int first_col = head_col + kShape.value_col((first_panel + panel) * kPanelSize);
#pragma unroll
      for (int i = 2 * which; i < Softmax::kEntries; i += 4) {
        block.write(row, first_col + Softmax::col_of(i),
                    {softmax.sums[panel][i] * factor, softmax.sums[panel][i + 1] * factor});
      }
    }
  }
}

template <int kDim, bool kJoined>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1)
    attend_prompt(const __grid_constant__ PromptAttentionArgs args) {
  __shared__ StageBarriers barriers;
  barriers.set_up(kWarpgroupThreads, 2 * kWarpgroupThreads / kWarp);
  take_turn();
  const PromptBlock block(args, Plan<kDim, kJoined>::kQueries);
  const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
  if (warpgroup == 2) {
    give_up_registers<56>();
    fetch<kDim, kJoined>(args, block, barriers);
  } else {
    take_registers<224>();
    attend<kDim, kJoined>(args, block, barriers, warpgroup);
  }
}

template <int kDim, bool kJoined>
PromptAttentionKernel kernel_of() {
  using Places = Plan<kDim, kJoined>;
  return {{attend_prompt<kDim, kJoined>, 3 * kWarpgroupThreads, Places::kSharedBytes}, Places::kQueries};
}

}  // namespace

PromptAttentionKernel warpgroup_attention_kernel(const HeadShape& shape) {
  if (shape.is_quantised()) return {};
  if (shape.is_joined())
    return shape.head_dim == 512 && shape.front == kJoinedFront ? kernel_of<512, true>() : PromptAttentionKernel{};
  return shape.head_dim == 256   ? kernel_of<256, false>()
         : shape.head_dim == 512 ? kernel_of<512, false>()
                                 : PromptAttentionKernel{};
}

}  // namespace gemlet::cuda
