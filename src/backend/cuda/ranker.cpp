#include "backend/cuda/ranker.h"

#include <algorithm>
#include <cstring>

#include "backend/ranking.h"

namespace gemlet::cuda {
namespace {

constexpr uint64_t kMostTaskBytes = 4 * kMiB;

size_t room_for(size_t rows) { return rows > kMaxDecodeRows ? std::max<size_t>(rows, kMostLogitRows) : kMaxDecodeRows; }

bool suits_card(const Ranking& ranking, int cols) {
  const auto segments = static_cast<size_t>(divide_up(cols, kSegmentLogits));
  return ranking.best.size() <= kMostWanted && std::cmp_less(ranking.best.size(), cols) &&
         ranking.named.size() <= kMostNamed && segments <= kMostSegments;
}

uint64_t task_bytes(const Ranking& ranking) {
  return sizeof(RankTask) + ranking.allowed.size_bytes() + ranking.named.size_bytes();
}

// False if the card gave up.
bool take_result(const RankResult& result, Ranking& ranking) {
  if (result.count < 0) return false;
  ranking.best = ranking.best.first(result.count);
  std::copy_n(result.best, result.count, ranking.best.begin());
  for (size_t i = 0; i < ranking.named.size(); ++i) ranking.named[i].logit = result.named[i];
  ranking.log_total = result.log_total;
  return true;
}

}  // namespace

void Ranker::rank(Tensor logits, std::span<Ranking> rankings) {
  std::vector<Ranking*> group;
  uint64_t bytes = 0;
  for (Ranking& ranking : rankings) {
    if (!suits_card(ranking, logits.cols)) {
      rank_on_host(logits, ranking);
      continue;
    }
    if (group.size() == kMostLogitRows || bytes + task_bytes(ranking) > kMostTaskBytes) {
      rank_together(logits, std::exchange(group, {}));
      bytes = 0;
    }
    group.push_back(&ranking);
    bytes += task_bytes(ranking);
  }
  if (!group.empty()) rank_together(logits, group);
}

// The tasks go to the card in one piece, followed by their masks and their named tokens.
void Ranker::rank_together(Tensor logits, std::span<Ranking* const> rankings) {
  const size_t count = rankings.size();
  if (count > result_count_) {
    results_ = make_pinned(sizeof(RankResult) * room_for(count));
    result_count_ = room_for(count);
  }
  uint64_t bytes = 0;
  for (const Ranking* ranking : rankings) bytes += task_bytes(*ranking);
  auto* on_card = tasks_.reserve<uint8_t>(std::max(bytes, kMiB));

  uint8_t* sent = gpu_.queue.inbox(bytes);
  uint64_t end = sizeof(RankTask) * count;
  const auto append = [&]<class T>(std::span<T> items) {
    std::ranges::copy(std::as_bytes(items), reinterpret_cast<std::byte*>(sent + end));
    return reinterpret_cast<const T*>(on_card + std::exchange(end, end + items.size_bytes()));
  };
  std::vector<RankTask> tasks;
  for (const Ranking* ranking : rankings) {
    tasks.push_back({.allowed = append(ranking->allowed),
                     .named = append(ranking->named),
                     .allowed_words = static_cast<int>(ranking->allowed.size()),
                     .named_count = static_cast<int>(ranking->named.size()),
                     .row = ranking->row,
                     .wanted = static_cast<int>(ranking->best.size()),
                     .wants_total = ranking->cap.has_value(),
                     .cap = ranking->cap.value_or(0)});
  }
  std::memcpy(sent, tasks.data(), sizeof(RankTask) * count);
  launch_copy(gpu_.queue, on_card, sent, bytes);

  const RankArgs args = summarise(logits, reinterpret_cast<const RankTask*>(on_card), static_cast<int>(count));
  gpu_.queue.launch(short_list_kernel(), count, args);
  gpu_.queue.synchronize();
  for (size_t i = 0; i < count; ++i) {
    if (!take_result(args.results[i], *rankings[i])) rank_on_host(logits, *rankings[i]);
  }
}

RankArgs Ranker::summarise(Tensor logits, const RankTask* tasks, int count) {
  RankArgs args{logits, tasks, nullptr, tasks ? reinterpret_cast<RankResult*>(results_.get()) : nullptr};
  args.summaries = segments_.reserve<SegmentSummary>(room_for(count) * args.segments());
  const Kernel<RankArgs> kernel = summarise_segments_kernel();
  gpu_.queue.launch(kernel, dim3(divide_up(args.segments(), kernel.threads / kWarp), count), args);
  return args;
}

void Ranker::choose_tokens(Tensor logits, int32_t* ids) {
  const RankArgs args = summarise(logits, nullptr, logits.rows);
  gpu_.queue.launch(choose_tokens_kernel(), logits.rows, {args.summaries, args.segments(), ids});
}

void Ranker::rank_on_host(Tensor logits, Ranking& ranking) {
  row_.resize(logits.cols);
  read_from_card(gpu_.queue, row_.data(), logits.row(ranking.row), row_.size() * sizeof(float));
  rank_row(row_, ranking);
}

}  // namespace gemlet::cuda
