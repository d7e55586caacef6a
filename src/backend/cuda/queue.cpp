#include "backend/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "gemlet/error.h"

namespace gemlet::cuda {
namespace {

// Shorter lists, as when the host waits for the router of every layer, start sooner by themselves.
constexpr size_t kFewestGraphLaunches = 24;
// An idle card gets this many at once, and works on them while the host lists the rest of the step.
constexpr size_t kOpeningLaunches = 32;

constexpr size_t kMostGraphs = 32;  // A step takes two, at each number of drafts.
constexpr size_t kMostRecentLists = 4;
// Making a graph takes longer than a small model's step. A list that comes back only after so many others, as that of
// an occasional draft does, would not repay it.
constexpr uint64_t kLongestAbsence = 32;

}  // namespace

Queue::Queue(Card card) : card_(std::move(card)) {}

bool Queue::List::operator==(const List& other) const {
  return std::ranges::equal(launches, other.launches, [&](const Launch& a, const Launch& b) {
    return a.function == b.function && a.grid.x == b.grid.x && a.grid.y == b.grid.y && a.grid.z == b.grid.z &&
           a.threads == b.threads && a.shared_bytes == b.shared_bytes && a.overlaps == b.overlaps &&
           a.same_args(&args[a.args_at], &other.args[b.args_at]);
  });
}

void Queue::configure(const void* function, int shared_bytes, cudaSharedCarveout carveout) {
  if (!configured_.insert(function).second) return;
  check(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout, carveout));
  if (shared_bytes == 0) return;
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, card_.shared_limit));
}

void Queue::append(Launch launch, const void* args, size_t args_bytes) {
  issue_held();
  if (is_idle_ && list_.launches.size() == kOpeningLaunches) flush();
  // Launches can share a multiprocessor only if they agree on how much of its cache is shared memory.
  configure(launch.function, launch.shared_bytes, cudaSharedmemCarveoutMaxShared);
  launch.overlaps = !std::exchange(fenced_, false) && card_.overlaps_launches;
  launch.args_at = round_up(list_.args.size(), alignof(std::max_align_t));
  list_.args.resize(launch.args_at + args_bytes);
  std::memcpy(&list_.args[launch.args_at], args, args_bytes);
  list_.launches.push_back(launch);
  ++launch_count_;
}

void Queue::fence() {
  issue_held();
  fenced_ = true;
}

void Queue::hold(HeldOp& op) {
  issue_held();
  held_ = &op;
}

bool Queue::take_back(const HeldOp& op) {
  if (held_ != &op) issue_held();
  return std::exchange(held_, nullptr) != nullptr;
}

void Queue::issue_held() {
  if (HeldOp* op = std::exchange(held_, nullptr)) op->issue();
}

uint8_t* Queue::inbox(uint64_t bytes) {
  assert(bytes <= kInboxBytes);
  if (!inbox_) inbox_ = make_pinned(kInboxBytes);
  if (inbox_used_ + bytes > kInboxBytes) synchronize();
  return inbox_.get() + std::exchange(inbox_used_, round_up(inbox_used_ + bytes, 256));
}

cudaStream_t Queue::flush() {
  fence();
  if (list_.launches.empty()) return stream_.get();
  is_idle_ = false;
  // Even after an error, no launch may run twice. Both lists keep their memory.
  std::swap(list_, started_);
  list_.launches.clear();
  list_.args.clear();

  const bool is_long = started_.launches.size() >= kFewestGraphLaunches;
  if (is_long) ++long_lists_;
  if (const auto graph = std::ranges::find(graphs_, started_, &Graph::list); graph != graphs_.end()) {
    check(cudaGraphLaunch(graph->executable.get(), stream_.get()));
    std::rotate(graphs_.begin(), graph, graph + 1);
  } else {
    start(started_, stream_.get());
    if (is_long) remember(started_);  // While the card is busy with it.
  }
  return stream_.get();
}

void Queue::synchronize() {
  check(cudaStreamSynchronize(flush()));
  inbox_used_ = 0;
  is_idle_ = true;
}

void Queue::settle() noexcept {
  try {
    synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a card that has failed fails the next op too.
  }
}

void Queue::remember(const List& list) {
  while (!recent_.empty() && long_lists_ - recent_.back().number > kLongestAbsence) recent_.pop_back();
  if (std::ranges::find(recent_, list, &RecentList::list) != recent_.end()) return capture(list);
  if (recent_.size() == kMostRecentLists) recent_.pop_back();
  recent_.push_front({list, long_lists_});
}

// A graph only saves time, so a card with no room for one goes on without.
void Queue::capture(const List& list) {
  cudaGraph_t captured = nullptr;
  check(cudaStreamBeginCapture(capture_stream_.get(), cudaStreamCaptureModeThreadLocal));
  try {
    start(list, capture_stream_.get());
  } catch (...) {
    cudaStreamEndCapture(capture_stream_.get(), &captured);
    throw;
  }
  check(cudaStreamEndCapture(capture_stream_.get(), &captured));
  const std::unique_ptr<CUgraph_st, Destroy<cudaGraphDestroy>> owner(captured);
  cudaGraphExec_t executable = nullptr;
  if (cudaGraphInstantiate(&executable, captured) != cudaSuccess) {
    cudaGetLastError();
    return;
  }
  if (graphs_.size() == kMostGraphs) graphs_.pop_back();
  graphs_.push_front({list, decltype(Graph::executable)(executable)});
}

void Queue::start(const List& list, cudaStream_t stream) {
  for (const Launch& launch : list.launches) {
    void* args = const_cast<uint8_t*>(&list.args[launch.args_at]);
    cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = launch.grid,
                                    .blockDim = dim3(launch.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(launch.shared_bytes),
                                    .stream = stream,
                                    .attrs = &overlap,
                                    .numAttrs = launch.overlaps ? 1U : 0U};
    check(cudaLaunchKernelExC(&config, launch.function, &args));
  }
}

}  // namespace gemlet::cuda
